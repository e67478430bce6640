-- jobkit's stored format, version 1, with jobs in every state. A SQLite dump. Never edit it.
BEGIN TRANSACTION;
CREATE TABLE account (
	id INTEGER NOT NULL,
	name VARCHAR(50) NOT NULL,
	balance INTEGER NOT NULL,
	PRIMARY KEY (id)
);
INSERT INTO "account" VALUES(1,'Ada',0);
CREATE TABLE item (
	id INTEGER NOT NULL,
	number INTEGER NOT NULL,
	PRIMARY KEY (id)
);
CREATE TABLE jobkit_batch_entries (
	id INTEGER NOT NULL,
	batch_id VARCHAR(36) NOT NULL,
	added INTEGER NOT NULL,
	failed INTEGER NOT NULL,
	PRIMARY KEY (id)
);
INSERT INTO "jobkit_batch_entries" VALUES(1,'01a2e6f1-d835-7215-8d1d-98218627f83e',1,0);
CREATE TABLE jobkit_batches (
	batch_id VARCHAR(36) NOT NULL,
	callbacks TEXT NOT NULL,
	created_at DOUBLE NOT NULL,
	finished_at DOUBLE,
	PRIMARY KEY (batch_id)
);
INSERT INTO "jobkit_batches" VALUES('01a2e6f1-d835-7215-8d1d-98218627f83e','{"on_success":["01a2e6f1-d835-7215-8d1d-8a3bf2305646","tests.formats.StoredJob","default",0,"{\"args\":[\"callback\"],\"names\":[\"key\"]}",1799170938.9553206,null,null,null,null,0,null,null,0]}',1799170938.955478,NULL);
CREATE TABLE jobkit_history (
	id BIGINT NOT NULL,
	job_id VARCHAR(36) NOT NULL,
	job_class VARCHAR(255) NOT NULL,
	queue VARCHAR(100) NOT NULL,
	priority INTEGER NOT NULL,
	state VARCHAR(10) NOT NULL,
	executions INTEGER DEFAULT '0' NOT NULL,
	enqueued_at DOUBLE NOT NULL,
	scheduled_at DOUBLE,
	started_at DOUBLE,
	batch_id VARCHAR(36),
	duplicate_of VARCHAR(36),
	error_class VARCHAR(255),
	arguments TEXT NOT NULL,
	flow TEXT,
	steps TEXT,
	progress TEXT,
	result TEXT,
	errors TEXT,
	finished_at DOUBLE NOT NULL,
	PRIMARY KEY (job_id, id)
);
INSERT INTO "jobkit_history" VALUES(1,'01a2e6f1-d7af-705b-8246-16736581ec99','tests.formats.StoredJob','default',0,'finished',1,1799170938.8009889,NULL,1799170938.8214438,NULL,NULL,NULL,'{"args":["finished",[null,true,1,{"$type":"int","value":"0x400000000000000000"},1.5,{"$type":"float","value":"inf"},"é📨\u0000",{"$type":"str","value":"\\ud800"},{"$type":"bytes","value":"/w=="},{"$type":"tuple","value":[1]},{"$type":"set","value":[1]},{"$type":"frozenset","value":[2]},{"$type":"dict","value":[[1,"a"],["1","b"]]},{"$type":"dict","value":[["$type","x"]]},{"$type":"range","value":[1,9,2]},{"$type":"uuid","value":"00000000-0000-0000-0000-000000000007"},{"$type":"date","value":"2027-01-05"},{"$type":"time","value":"04:30:00"},{"$type":"timedelta","value":[1,0,1]},{"$type":"path","value":"a/b"},{"$type":"datetime","value":"2027-01-05T04:30:00+00:00"},{"$type":"datetime","value":{"at":"2026-10-25T02:30:00","zone":{"$type":"zone","value":"Europe/Berlin"},"fold":1}},{"$type":"dataclass","class":"tests.formats.Parcel","value":{"size":{"$type":"enum","class":"tests.formats.Size","value":"L"},"weight":{"$type":"decimal","value":"1.50"}}}]],"names":["key","value"]}',NULL,NULL,NULL,'[null,true,1,{"$type":"int","value":"0x400000000000000000"},1.5,{"$type":"float","value":"inf"},"é📨\u0000",{"$type":"str","value":"\\ud800"},{"$type":"bytes","value":"/w=="},{"$type":"tuple","value":[1]},{"$type":"set","value":[1]},{"$type":"frozenset","value":[2]},{"$type":"dict","value":[[1,"a"],["1","b"]]},{"$type":"dict","value":[["$type","x"]]},{"$type":"range","value":[1,9,2]},{"$type":"uuid","value":"00000000-0000-0000-0000-000000000007"},{"$type":"date","value":"2027-01-05"},{"$type":"time","value":"04:30:00"},{"$type":"timedelta","value":[1,0,1]},{"$type":"path","value":"a/b"},{"$type":"datetime","value":"2027-01-05T04:30:00+00:00"},{"$type":"datetime","value":{"at":"2026-10-25T02:30:00","zone":{"$type":"zone","value":"Europe/Berlin"},"fold":1}},{"$type":"dataclass","class":"tests.formats.Parcel","value":{"size":{"$type":"enum","class":"tests.formats.Size","value":"L"},"weight":{"$type":"decimal","value":"1.50"}}}]',NULL,1799170938.8339062);
INSERT INTO "jobkit_history" VALUES(2,'01a2e6f1-d7b3-7941-82d1-432cde305820','tests.formats.StoredJob','default',0,'failed',2,1799170938.8036456,1799174708.242275,1799170938.8691948,NULL,NULL,'ConnectionError','{"args":["failed"],"names":["key"]}',NULL,NULL,NULL,NULL,'[{"error_class":"ConnectionError","message":"no route","traceback":"Traceback (most recent call last):\n  File \"/srv/app/tests/formats/__init__.py\", line 43, in perform\n    raise ConnectionError(\"no route\")\nConnectionError: no route\n","execution":1,"at":1799170938.8453345},{"error_class":"ConnectionError","message":"no route","traceback":"Traceback (most recent call last):\n  File \"/srv/app/tests/formats/__init__.py\", line 43, in perform\n    raise ConnectionError(\"no route\")\nConnectionError: no route\n","execution":2,"at":1799170938.870288}]',1799170938.8714497);
INSERT INTO "jobkit_history" VALUES(4,'01a2e6f1-d7f8-7a64-8357-9cb87421a6b3','tests.formats.StoredJob','default',0,'cancelled',0,1799170938.8726833,NULL,NULL,NULL,NULL,NULL,'{"args":["cancelled"],"names":["key"]}',NULL,NULL,NULL,NULL,NULL,1799170938.8778179);
INSERT INTO "jobkit_history" VALUES(12,'01a2e6f1-d835-7215-8d1d-32e2ca7d59e5','tests.formats.ControlledJob','default',0,'discarded',0,1799170938.9458797,NULL,NULL,NULL,'01a2e6f1-d835-7215-8d1d-2e82e94ed9fb',NULL,'{"args":["blocked"],"names":["key"]}','{"unique":{"key":"unique:tests.formats.ControlledJob:a20481d6388fb288012792895641652f","until":"started"},"limit":{"key":"limit:tests.formats.ControlledJob:09125aa55a58d0622a3a34c9c0668ae6","to":1},"rate":{"key":"rate:tests.formats.ControlledJob:09125aa55a58d0622a3a34c9c0668ae6","to":1,"per":60.0}}',NULL,NULL,NULL,NULL,1799170938.9514325);
CREATE TABLE jobkit_holds (
	id INTEGER NOT NULL,
	name VARCHAR(120) NOT NULL,
	job_row BIGINT NOT NULL,
	lingers DOUBLE NOT NULL,
	until DOUBLE,
	PRIMARY KEY (id)
);
INSERT INTO "jobkit_holds" VALUES(1,'unique:tests.formats.ControlledJob:7c9d84d9c13c1f1c47df338ebb47003c',10,0.0,NULL);
INSERT INTO "jobkit_holds" VALUES(2,'limit:tests.formats.ControlledJob:09125aa55a58d0622a3a34c9c0668ae6',10,0.0,NULL);
INSERT INTO "jobkit_holds" VALUES(3,'rate:tests.formats.ControlledJob:09125aa55a58d0622a3a34c9c0668ae6',10,60.0,NULL);
INSERT INTO "jobkit_holds" VALUES(4,'unique:tests.formats.ControlledJob:a20481d6388fb288012792895641652f',11,0.0,NULL);
CREATE TABLE jobkit_jobs (
	id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT,
	job_id VARCHAR(36) NOT NULL,
	job_class VARCHAR(255) NOT NULL,
	queue VARCHAR(100) NOT NULL,
	priority INTEGER NOT NULL,
	state VARCHAR(10) NOT NULL,
	executions INTEGER DEFAULT '0' NOT NULL,
	enqueued_at DOUBLE NOT NULL,
	scheduled_at DOUBLE,
	started_at DOUBLE,
	batch_id VARCHAR(36),
	duplicate_of VARCHAR(36),
	error_class VARCHAR(255),
	arguments TEXT NOT NULL,
	flow TEXT,
	steps TEXT,
	progress TEXT,
	result TEXT,
	errors TEXT,
	due_at DOUBLE,
	blocked_on VARCHAR(120),
	worker_id BIGINT,
	stop VARCHAR(10),
	crashes INTEGER DEFAULT '0' NOT NULL,
	sealed BOOLEAN DEFAULT 0 NOT NULL,
	attempts TEXT
);
INSERT INTO "jobkit_jobs" VALUES(3,'01a2e6f1-d7b3-7941-82d1-6194d7e7b1e6','tests.formats.StoredJob','default',0,'scheduled',1,1799170938.8045833,1799174647.3258805,1799170938.8479421,NULL,NULL,'ConnectionError','{"args":["retrying"],"names":["key"]}',NULL,NULL,NULL,NULL,'[{"error_class":"ConnectionError","message":"no route","traceback":"Traceback (most recent call last):\n  File \"/srv/app/tests/formats/__init__.py\", line 43, in perform\n    raise ConnectionError(\"no route\")\nConnectionError: no route\n","execution":1,"at":1799170938.8495765}]',1799174647.3258805,NULL,NULL,NULL,0,0,'{"builtins.ConnectionError":1}');
INSERT INTO "jobkit_jobs" VALUES(5,'01a2e6f1-d7fe-759c-83ab-860b6616aa78','tests.formats.StoredJob','default',0,'running',0,1799170938.8783894,NULL,1799170938.8794181,NULL,NULL,NULL,'{"args":["running"],"names":["key"]}',NULL,NULL,NULL,NULL,NULL,NULL,NULL,484192568575546,NULL,0,0,NULL);
INSERT INTO "jobkit_jobs" VALUES(6,'01a2e6f1-d7fe-759c-83ab-c58a32527e55','tests.formats.StoredJob','default',0,'isolated',2,1799170938.8801117,NULL,1799170938.8842585,NULL,NULL,'jobkit.errors.WorkerCrashed','{"args":["isolated"],"names":["key"]}',NULL,NULL,NULL,NULL,'[{"error_class":"jobkit.errors.WorkerCrashed","message":"The process that held the job died.","traceback":"","execution":1,"at":1799170938.8816738},{"error_class":"jobkit.errors.WorkerCrashed","message":"The process that held the job died.","traceback":"","execution":2,"at":1799170938.8852923}]',NULL,NULL,NULL,NULL,2,0,NULL);
INSERT INTO "jobkit_jobs" VALUES(7,'01a2e6f1-d80a-71d5-86c1-69aab8c7ef32','tests.formats.SteppedJob','default',0,'ready',0,1799170938.8902037,NULL,1799170938.8909013,NULL,NULL,NULL,'{}',NULL,'{"completed":["first"],"current":"second","cursor":7}',NULL,NULL,NULL,NULL,NULL,NULL,NULL,0,0,NULL);
INSERT INTO "jobkit_jobs" VALUES(8,'01a2e6f1-d80a-71d5-86c1-8724e0552dc6','tests.formats.StoredJob','paused',-1,'ready',0,1799170938.9093058,NULL,NULL,NULL,NULL,NULL,'{"args":["ready"],"names":["key"],"kwargs":{"value":[{"$type":"record","class":"tests.sample.Account","value":[1]},null,true,1,{"$type":"int","value":"0x400000000000000000"},1.5,{"$type":"float","value":"inf"},"é📨\u0000",{"$type":"str","value":"\\ud800"},{"$type":"bytes","value":"/w=="},{"$type":"tuple","value":[1]},{"$type":"set","value":[1]},{"$type":"frozenset","value":[2]},{"$type":"dict","value":[[1,"a"],["1","b"]]},{"$type":"dict","value":[["$type","x"]]},{"$type":"range","value":[1,9,2]},{"$type":"uuid","value":"00000000-0000-0000-0000-000000000007"},{"$type":"date","value":"2027-01-05"},{"$type":"time","value":"04:30:00"},{"$type":"timedelta","value":[1,0,1]},{"$type":"path","value":"a/b"},{"$type":"datetime","value":"2027-01-05T04:30:00+00:00"},{"$type":"datetime","value":{"at":"2026-10-25T02:30:00","zone":{"$type":"zone","value":"Europe/Berlin"},"fold":1}},{"$type":"dataclass","class":"tests.formats.Parcel","value":{"size":{"$type":"enum","class":"tests.formats.Size","value":"L"},"weight":{"$type":"decimal","value":"1.50"}}}]},"metadata":{"tenant":"acme"}}',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,0,0,NULL);
INSERT INTO "jobkit_jobs" VALUES(9,'01a2e6f1-d80a-71d5-86c1-c18159cb2a47','tests.formats.StoredJob','default',0,'scheduled',0,1799170938.9133005,1799171538.9133005,NULL,NULL,NULL,NULL,'{"args":["scheduled"],"names":["key"]}',NULL,NULL,NULL,NULL,NULL,1799171538.9133005,NULL,NULL,NULL,0,0,NULL);
INSERT INTO "jobkit_jobs" VALUES(10,'01a2e6f1-d80a-71d5-86c1-ede68434a692','tests.formats.ControlledJob','default',0,'ready',0,1799170938.9145105,NULL,NULL,NULL,NULL,NULL,'{"args":["holder"],"names":["key"]}','{"unique":{"key":"unique:tests.formats.ControlledJob:7c9d84d9c13c1f1c47df338ebb47003c","until":"started"},"limit":{"key":"limit:tests.formats.ControlledJob:09125aa55a58d0622a3a34c9c0668ae6","to":1},"rate":{"key":"rate:tests.formats.ControlledJob:09125aa55a58d0622a3a34c9c0668ae6","to":1,"per":60.0}}',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,0,0,NULL);
INSERT INTO "jobkit_jobs" VALUES(11,'01a2e6f1-d835-7215-8d1d-2e82e94ed9fb','tests.formats.ControlledJob','default',0,'blocked',0,1799170938.9331734,NULL,NULL,NULL,NULL,NULL,'{"args":["blocked"],"names":["key"]}','{"unique":{"key":"unique:tests.formats.ControlledJob:a20481d6388fb288012792895641652f","until":"started"},"limit":{"key":"limit:tests.formats.ControlledJob:09125aa55a58d0622a3a34c9c0668ae6","to":1},"rate":{"key":"rate:tests.formats.ControlledJob:09125aa55a58d0622a3a34c9c0668ae6","to":1,"per":60.0}}',NULL,NULL,NULL,NULL,NULL,'limit:tests.formats.ControlledJob:09125aa55a58d0622a3a34c9c0668ae6',NULL,NULL,0,0,NULL);
INSERT INTO "jobkit_jobs" VALUES(13,'01a2e6f1-d835-7215-8d1d-745a2132b231','tests.formats.StoredJob','default',0,'ready',0,1799170938.9553525,NULL,NULL,'01a2e6f1-d835-7215-8d1d-98218627f83e',NULL,NULL,'{"args":["member"],"names":["key"]}',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,0,0,NULL);
CREATE TABLE jobkit_pauses (
	queue VARCHAR(100) NOT NULL,
	PRIMARY KEY (queue)
);
INSERT INTO "jobkit_pauses" VALUES('paused');
CREATE TABLE jobkit_processes (
	id BIGINT NOT NULL,
	supervisor_id BIGINT,
	hostname VARCHAR(255) NOT NULL,
	pid INTEGER NOT NULL,
	started_at DOUBLE NOT NULL,
	heartbeat_at DOUBLE NOT NULL,
	details TEXT NOT NULL,
	activity TEXT,
	PRIMARY KEY (id)
);
INSERT INTO "jobkit_processes" VALUES(484192568575546,NULL,'worker-1',10260,1799170938.7833486,1799170938.7833488,'{"queues":["*"],"threads":1}',NULL);
CREATE TABLE jobkit_schedules (
	name VARCHAR(200) NOT NULL,
	from_file BOOLEAN NOT NULL,
	schedule TEXT NOT NULL,
	zone VARCHAR(100) NOT NULL,
	catch_up VARCHAR(10) NOT NULL,
	description TEXT,
	payload TEXT NOT NULL,
	last_tick DOUBLE,
	next_tick DOUBLE NOT NULL,
	PRIMARY KEY (name)
);
INSERT INTO "jobkit_schedules" VALUES('nightly',0,'every day at 4am Europe/Berlin','Europe/Berlin','latest',NULL,'["01a2e6f1-d835-7215-8d1d-ab2c39ac6e90","tests.formats.StoredJob","default",0,"{\"args\":[\"tick\"],\"names\":[\"key\"]}",1799170938.9631505,null,null,null,null,0,null,null,0]',NULL,1799204400.0);
CREATE TABLE jobkit_version (
	version_num VARCHAR(32) NOT NULL,
	CONSTRAINT jobkit_version_pkc PRIMARY KEY (version_num)
);
INSERT INTO "jobkit_version" VALUES('0001');
CREATE UNIQUE INDEX jobkit_jobs_job_id ON jobkit_jobs (job_id);
CREATE INDEX jobkit_jobs_due ON jobkit_jobs (due_at) WHERE due_at IS NOT NULL;
CREATE INDEX jobkit_jobs_blocked ON jobkit_jobs (blocked_on, priority, id) WHERE blocked_on IS NOT NULL;
CREATE INDEX jobkit_jobs_line ON jobkit_jobs (state, queue, priority, id);
CREATE INDEX jobkit_jobs_batch ON jobkit_jobs (batch_id) WHERE batch_id IS NOT NULL;
CREATE INDEX jobkit_history_failed ON jobkit_history (state, job_class, error_class, finished_at) WHERE state = 'failed';
CREATE INDEX jobkit_history_ended ON jobkit_history (state, finished_at);
CREATE INDEX jobkit_holds_until ON jobkit_holds (until) WHERE until IS NOT NULL;
CREATE INDEX jobkit_holds_name ON jobkit_holds (name);
CREATE INDEX jobkit_holds_job ON jobkit_holds (job_row);
CREATE INDEX jobkit_batches_finished ON jobkit_batches (finished_at);
CREATE INDEX jobkit_batch_entries_batch ON jobkit_batch_entries (batch_id);
CREATE INDEX jobkit_schedules_next ON jobkit_schedules (next_tick);
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('jobkit_jobs',13);
COMMIT;
