// The worker of graphile.py, which batches both its claims and its completions.
const { openSync, writeSync } = require("node:fs");
const graphile = require("graphile-worker");

const [connectionString, flag] = process.argv.slice(2);
const FLUSH_INTERVAL = 5000; // The backlog must be a multiple of this many jobs.

// Node.js cannot map the timeline's file, so start times are written to it in blocks.
const timelineFile = openSync(`${process.env.BENCH_DIRECTORY}/timeline`, "r+");
const startTimes = new Float64Array(100_000);
let jobCount = 0;

function record({ slot }) {
  startTimes[slot] = Number(process.hrtime.bigint()) / 1e9; // The clock of time.monotonic().
  jobCount += 1;
  if (jobCount === 1 || jobCount % FLUSH_INTERVAL === 0) {
    writeSync(timelineFile, startTimes, { position: 0 });
  }
}

const logger = new graphile.Logger(() => (level, text) => {
  if (level === "error") console.error(text);
});
const worker = {
  connectionString,
  concurrentJobs: 24,
  maxPoolSize: 25,
  localQueue: { size: 2000 },
  completeJobBatchDelay: 0,
  failJobBatchDelay: 0,
};

if (flag === "--migrate") {
  graphile.runMigrations({ logger, preset: { worker } });
} else {
  graphile.run({ logger, preset: { worker }, taskList: { record }, crontab: "" });
}
