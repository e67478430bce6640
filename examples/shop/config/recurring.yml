clean_soft_deletes:
  class: shop.jobs.clean_soft_deletes_job.CleanSoftDeletesJob
  schedule: every day at 4am

reconcile_orders:
  class: shop.jobs.reconcile_orders_job.ReconcileOrdersJob
  schedule: every hour
