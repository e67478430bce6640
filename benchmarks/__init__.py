"""jobkit's benchmarks. Run them with `bin/bench`.

suites/       the benchmarks and their targets
probes/       how each is measured; every trial is a fresh process on an empty store
backends/     jobkit and its peers, behind one small interface
app/          the Flask-SQLAlchemy app and the jobs that jobkit runs
"""
