-- jobkit's stored format, version 2, with jobs and workflows in every state. A SQLite dump. Never edit it.
BEGIN TRANSACTION;
CREATE TABLE account (
	id INTEGER NOT NULL,
	name VARCHAR(50) NOT NULL,
	balance INTEGER NOT NULL,
	PRIMARY KEY (id)
);
INSERT INTO "account" VALUES(1,'Ada',0);
INSERT INTO "account" VALUES(2,'Grace',0);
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
INSERT INTO "jobkit_batch_entries" VALUES(1,'01a2f588-0109-76a9-8f29-8834b0c8ffbe',2,0);
INSERT INTO "jobkit_batch_entries" VALUES(2,'01a2f588-010c-7f36-8fb1-5ca31f39cf79',1,0);
CREATE TABLE jobkit_batches (
	batch_id VARCHAR(36) NOT NULL,
	callbacks TEXT NOT NULL,
	created_at DOUBLE NOT NULL,
	finished_at DOUBLE,
	PRIMARY KEY (batch_id)
);
INSERT INTO "jobkit_batches" VALUES('01a2f588-0109-76a9-8f29-8834b0c8ffbe','{"on_success":["01a2f588-0109-76a9-8f29-7d194c647410","tests.formats.version_2.SummaryJob","default",0,"{\"args\":[\"callback\"],\"names\":[\"key\"],\"wait\":60.0}",1799415660.8095095,1799415720.8095095,null,null,null,0,null,null,0,null,null,null]}',1799415660.8096309,NULL);
INSERT INTO "jobkit_batches" VALUES('01a2f588-010c-7f36-8fb1-5ca31f39cf79','{"on_finish":["01a2f588-010c-7f36-8fb1-59591ee3cc77","tests.formats.version_2.SummaryJob","default",0,"{\"args\":[\"finished callback\"],\"names\":[\"key\"]}",1799415660.8129885,null,null,null,null,0,null,null,0,null,null,null]}',1799415660.813091,1799415660.8224576);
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
	share_key VARCHAR(32),
	share_weight DOUBLE,
	record_signature BIGINT DEFAULT '-1',
	error_fingerprint BIGINT,
	PRIMARY KEY (job_id, id)
);
INSERT INTO "jobkit_history" VALUES(2,'01a2f587-ffb2-7e00-8a75-cca88a6fa7ed','tests.formats.StoredJob','default',0,'finished',1,1799415660.5102446,NULL,1799415660.5203502,NULL,NULL,NULL,'{"args":["finished",[null,true,1,{"$type":"int","value":"0x400000000000000000"},1.5,{"$type":"float","value":"inf"},"é📨\u0000",{"$type":"str","value":"\\ud800"},{"$type":"bytes","value":"/w=="},{"$type":"tuple","value":[1]},{"$type":"set","value":[1]},{"$type":"frozenset","value":[2]},{"$type":"dict","value":[[1,"a"],["1","b"]]},{"$type":"dict","value":[["$type","x"]]},{"$type":"range","value":[1,9,2]},{"$type":"uuid","value":"00000000-0000-0000-0000-000000000007"},{"$type":"date","value":"2027-01-05"},{"$type":"time","value":"04:30:00"},{"$type":"timedelta","value":[1,0,1]},{"$type":"path","value":"a/b"},{"$type":"datetime","value":"2027-01-05T04:30:00+00:00"},{"$type":"datetime","value":{"at":"2026-10-25T02:30:00","zone":{"$type":"zone","value":"Europe/Berlin"},"fold":1}},{"$type":"dataclass","class":"tests.formats.Parcel","value":{"size":{"$type":"enum","class":"tests.formats.Size","value":"L"},"weight":{"$type":"decimal","value":"1.50"}}}]],"names":["key","value"]}',NULL,NULL,NULL,'[null,true,1,{"$type":"int","value":"0x400000000000000000"},1.5,{"$type":"float","value":"inf"},"é📨\u0000",{"$type":"str","value":"\\ud800"},{"$type":"bytes","value":"/w=="},{"$type":"tuple","value":[1]},{"$type":"set","value":[1]},{"$type":"frozenset","value":[2]},{"$type":"dict","value":[[1,"a"],["1","b"]]},{"$type":"dict","value":[["$type","x"]]},{"$type":"range","value":[1,9,2]},{"$type":"uuid","value":"00000000-0000-0000-0000-000000000007"},{"$type":"date","value":"2027-01-05"},{"$type":"time","value":"04:30:00"},{"$type":"timedelta","value":[1,0,1]},{"$type":"path","value":"a/b"},{"$type":"datetime","value":"2027-01-05T04:30:00+00:00"},{"$type":"datetime","value":{"at":"2026-10-25T02:30:00","zone":{"$type":"zone","value":"Europe/Berlin"},"fold":1}},{"$type":"dataclass","class":"tests.formats.Parcel","value":{"size":{"$type":"enum","class":"tests.formats.Size","value":"L"},"weight":{"$type":"decimal","value":"1.50"}}}]',NULL,1799415660.5327261,NULL,NULL,NULL,NULL);
INSERT INTO "jobkit_history" VALUES(4,'01a2f587-ffdf-7e76-874b-2755b5e957dc','tests.formats.StoredJob','default',0,'failed',2,1799415660.5119364,1799415660.5389118,1799415660.5456526,NULL,NULL,'ConnectionError','{"args":["failed"],"names":["key"]}',NULL,NULL,NULL,NULL,'[{"error_class":"ConnectionError","message":"no route","traceback":"Traceback (most recent call last):\n  File \"/srv/app/tests/formats/__init__.py\", line 43, in perform\n    raise ConnectionError(\"no route\")\nConnectionError: no route\n","execution":1,"at":1799415660.5369182},{"error_class":"ConnectionError","message":"no route","traceback":"Traceback (most recent call last):\n  File \"/srv/app/tests/formats/__init__.py\", line 43, in perform\n    raise ConnectionError(\"no route\")\nConnectionError: no route\n","execution":2,"at":1799415660.5470877}]',1799415660.5510361,NULL,NULL,NULL,519537598);
INSERT INTO "jobkit_history" VALUES(7,'01a2f587-ffdf-7e76-874b-c18094773b41','tests.formats.StoredJob','default',0,'discarded',0,1799415660.5609207,1799415660.5619206,NULL,NULL,NULL,'jobkit.errors.JobExpired','{"args":["expired"],"names":["key"]}',NULL,NULL,NULL,NULL,'[{"error_class":"jobkit.errors.JobExpired","message":"The job did not start before it expired.","traceback":"","execution":0,"at":1799415660.6122746}]',1799415660.6136985,NULL,NULL,NULL,1360373928);
INSERT INTO "jobkit_history" VALUES(6,'01a2f587-ffdf-7e76-874b-8ca8125fae5b','tests.formats.StoredJob','default',0,'cancelled',0,1799415660.5574212,NULL,NULL,NULL,NULL,NULL,'{"args":["cancelled"],"names":["key"]}',NULL,NULL,NULL,NULL,NULL,1799415660.6164131,NULL,NULL,NULL,NULL);
INSERT INTO "jobkit_history" VALUES(21,'01a2f588-0077-85a4-85e0-0811a3f9311b','tests.formats.version_2.UniqueJob','default',0,'discarded',0,1799415660.6633861,NULL,NULL,'01a2f588-0077-85a4-85e0-0811a3f93118','01a2f588-004c-7174-8e09-7fd723f9b7b5',NULL,'{"args":["survivor",3],"names":["key","value"]}','{"unique":{"key":"unique:tests.formats.version_2.UniqueJob:33e219819eebe9f6e57f5250b7cab389","until":"started"}}',NULL,NULL,NULL,NULL,1799415660.6731041,NULL,NULL,NULL,NULL);
INSERT INTO "jobkit_history" VALUES(13,'01a2f588-005a-7b71-87b8-3568e1960f57','tests.formats.version_2.StoredWorkflow','default',0,'failed',1,1799415660.6351109,NULL,1799415660.692641,NULL,NULL,'PermissionError','{"args":["fail",{"$type":"record","class":"tests.sample.Account","value":[1]}],"names":["key","account"]}',NULL,NULL,NULL,NULL,'[{"error_class":"PermissionError","message":"[Errno 13] no balance","traceback":"Traceback (most recent call last):\n  File \"/srv/app/jobkit/core/workflows/replay.py\", line 68, in enclose_perform\n    yield\n  File \"/srv/app/jobkit/core/workflows/workflow.py\", line 169, in _enclose_perform\n    yield\n  File \"/srv/app/jobkit/core/callbacks.py\", line 99, in run_chain\n    result.value = run_chain(list(remaining), job, work)\n                   ~~~~~~~~~^^^^^^^^^^^^^^^^^^^^^^^^^^^^\n  File \"/srv/app/jobkit/core/callbacks.py\", line 102, in run_chain\n    value = work()\n  File \"/srv/app/jobkit/core/execution/performing.py\", line 54, in _call_perform\n    value = run_if_coroutine(job.perform(*job.args, **job.kwargs))\n                             ~~~~~~~~~~~^^^^^^^^^^^^^^^^^^^^^^^^^\n  File \"/srv/app/tests/formats/version_2.py\", line 94, in perform\n    return getattr(self, key)()\n           ~~~~~~~~~~~~~~~~~~^^\n  File \"/srv/app/tests/formats/version_2.py\", line 130, in [FILTERED]\n    return self.run_step(charge, self.account)\n           ~~~~~~~~~~~~~^^^^^^^^^^^^^^^^^^^^^^\n  File \"/srv/app/jobkit/core/workflows/workflow.py\", line 78, in run_step\n    return steps.run_step(self._get_replay(), function, args, kwargs)\n           ~~~~~~~~~~~~~~^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^\n  File \"/srv/app/jobkit/core/workflows/steps.py\", line 45, in run_step\n    _execute_step(replay, entry, partial(function, *args, **kwargs))\n    ~~~~~~~~~~~~~^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^\n  File \"/srv/app/jobkit/core/workflows/steps.py\", line 83, in _execute_step\n    replay.raise_call_error(entry, stored_error.with_traceback(error.__traceback__), error)\n    ~~~~~~~~~~~~~~~~~~~~~~~^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^\n  File \"/srv/app/jobkit/core/workflows/replay.py\", line 186, in raise_call_error\n    raise error\n  File \"/srv/app/jobkit/core/workflows/steps.py\", line 74, in _execute_step\n    entry.data = dump_value(run_if_coroutine(call()), f\"the result of {entry}\")\n                                             ~~~~^^\n  File \"/srv/app/tests/formats/version_2.py\", line 84, in charge\n    raise PermissionError(13, \"no balance\")\nPermissionError: [Errno 13] no balance\n\nDuring handling of the above exception, another exception occurred:\n\nTraceback (most recent call last):\n  File \"/usr/lib/python3.14/contextlib.py\", line 162, in __exit__\n    self.gen.throw(value)\n    ~~~~~~~~~~~~~~^^^^^^^\n  File \"/srv/app/tests/formats/version_2.py\", line 84, in charge\n    raise PermissionError(13, \"no balance\")\nPermissionError: [Errno 13] no balance\n","execution":1,"at":1799415660.704077}]',1799415660.7077458,NULL,NULL,936748870689358851,986550102);
INSERT INTO "jobkit_history" VALUES(14,'01a2f588-005a-7b71-87b8-96f2263ca3ec','tests.formats.version_2.StoredWorkflow','default',0,'failed',1,1799415660.6352851,NULL,1799415660.7157412,NULL,NULL,'PermissionError','{"args":["compensate",{"$type":"record","class":"tests.sample.Account","value":[1]}],"names":["key","account"]}',NULL,NULL,NULL,NULL,'[{"error_class":"PermissionError","message":"[Errno 13] no balance","traceback":"Traceback (most recent call last):\n  File \"/srv/app/jobkit/core/workflows/replay.py\", line 68, in enclose_perform\n    yield\n  File \"/srv/app/jobkit/core/workflows/workflow.py\", line 169, in _enclose_perform\n    yield\n  File \"/srv/app/jobkit/core/callbacks.py\", line 99, in run_chain\n    result.value = run_chain(list(remaining), job, work)\n                   ~~~~~~~~~^^^^^^^^^^^^^^^^^^^^^^^^^^^^\n  File \"/srv/app/jobkit/core/callbacks.py\", line 102, in run_chain\n    value = work()\n  File \"/srv/app/jobkit/core/execution/performing.py\", line 54, in _call_perform\n    value = run_if_coroutine(job.perform(*job.args, **job.kwargs))\n                             ~~~~~~~~~~~^^^^^^^^^^^^^^^^^^^^^^^^^\n  File \"/srv/app/tests/formats/version_2.py\", line 94, in perform\n    return getattr(self, key)()\n           ~~~~~~~~~~~~~~~~~~^^\n  File \"/srv/app/tests/formats/version_2.py\", line 136, in [FILTERED]\n    self.fail()\n    ~~~~~~~~~^^\n  File \"/srv/app/tests/formats/version_2.py\", line 130, in fail\n    return self.run_step(charge, self.account)\n           ~~~~~~~~~~~~~^^^^^^^^^^^^^^^^^^^^^^\n  File \"/srv/app/jobkit/core/workflows/workflow.py\", line 78, in run_step\n    return steps.run_step(self._get_replay(), function, args, kwargs)\n           ~~~~~~~~~~~~~~^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^\n  File \"/srv/app/jobkit/core/workflows/steps.py\", line 45, in run_step\n    _execute_step(replay, entry, partial(function, *args, **kwargs))\n    ~~~~~~~~~~~~~^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^\n  File \"/srv/app/jobkit/core/workflows/steps.py\", line 83, in _execute_step\n    replay.raise_call_error(entry, stored_error.with_traceback(error.__traceback__), error)\n    ~~~~~~~~~~~~~~~~~~~~~~~^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^\n  File \"/srv/app/jobkit/core/workflows/replay.py\", line 186, in raise_call_error\n    raise error\n  File \"/srv/app/jobkit/core/workflows/steps.py\", line 74, in _execute_step\n    entry.data = dump_value(run_if_coroutine(call()), f\"the result of {entry}\")\n                                             ~~~~^^\n  File \"/srv/app/tests/formats/version_2.py\", line 84, in charge\n    raise PermissionError(13, \"no balance\")\nPermissionError: [Errno 13] no balance\n\nDuring handling of the above exception, another exception occurred:\n\nTraceback (most recent call last):\n  File \"/usr/lib/python3.14/contextlib.py\", line 162, in __exit__\n    self.gen.throw(value)\n    ~~~~~~~~~~~~~~^^^^^^^\n  File \"/srv/app/tests/formats/version_2.py\", line 84, in charge\n    raise PermissionError(13, \"no balance\")\nPermissionError: [Errno 13] no balance\n","execution":1,"at":1799415660.7267303}]',1799415660.7278729,NULL,NULL,936748870689358851,986550102);
INSERT INTO "jobkit_history" VALUES(18,'01a2f588-005b-8720-8a0f-52d5b9a42f58','tests.formats.StoredJob','default',0,'finished',1,1799415660.652622,NULL,1799415660.7533422,'01a2f588-005b-8720-8a0f-52d5b9a42f57',NULL,NULL,'{"args":["finished child",[{"$type":"namedtuple","class":"tests.formats.version_2.TuplePoint","value":{"x":1}},{"$type":"attrs","class":"tests.formats.version_2.AttrsPoint","value":{"x":2}},{"$type":"struct","class":"tests.formats.version_2.StructPoint","value":{"x":3}},{"$type":"pydantic","class":"tests.formats.version_2.ModelPoint","value":{"x":4},"parameters":["builtins.int"]},{"$type":"unset","value":null},{"$type":"pydantic_url","class":"pydantic.networks.HttpUrl","value":{"url":"https://example.com/"}},{"$type":"pydantic_secret","class":"pydantic.types.SecretStr","value":{"secret":"value"}},{"$type":"IPv4Address","value":"192.0.2.1"},{"$type":"posix_path","value":"a/b"}]],"names":["key","value"]}',NULL,NULL,NULL,'[{"$type":"namedtuple","class":"tests.formats.version_2.TuplePoint","value":{"x":1}},{"$type":"attrs","class":"tests.formats.version_2.AttrsPoint","value":{"x":2}},{"$type":"struct","class":"tests.formats.version_2.StructPoint","value":{"x":3}},{"$type":"pydantic","class":"tests.formats.version_2.ModelPoint","value":{"x":4},"parameters":["builtins.int"]},{"$type":"unset","value":null},{"$type":"pydantic_url","class":"pydantic.networks.HttpUrl","value":{"url":"https://example.com/"}},{"$type":"pydantic_secret","class":"pydantic.types.SecretStr","value":{"secret":"value"}},{"$type":"IPv4Address","value":"192.0.2.1"},{"$type":"posix_path","value":"a/b"}]',NULL,1799415660.7550292,NULL,NULL,NULL,NULL);
INSERT INTO "jobkit_history" VALUES(19,'01a2f588-0077-85a4-85e0-0811a3f93119','tests.formats.StoredJob','default',0,'finished',1,1799415660.6633861,NULL,1799415660.7582324,'01a2f588-0077-85a4-85e0-0811a3f93118',NULL,NULL,'{"args":["first child",1],"names":["key","value"]}',NULL,NULL,NULL,'1',NULL,1799415660.7597771,NULL,NULL,NULL,NULL);
INSERT INTO "jobkit_history" VALUES(23,'01a2f588-00b9-8b7c-87d5-1892e9e5c9c6','tests.formats.StoredJob','default',0,'finished',1,1799415660.7294335,NULL,1799415660.7663343,'01a2f588-00b9-8b7c-87d5-1892e9e5c9c5',NULL,NULL,'{"args":["first compensation"],"names":["key"]}',NULL,NULL,NULL,'null',NULL,1799415660.7684798,NULL,NULL,NULL,NULL);
INSERT INTO "jobkit_history" VALUES(24,'01a2f588-00b9-8b7c-87d5-3c0ba97f9700','tests.formats.version_2.FailingChildJob','default',0,'failed',1,1799415660.7403927,NULL,1799415660.7750983,'01a2f588-00b9-8b7c-87d5-3c0ba97f96ff',NULL,'ValueError','{}',NULL,NULL,NULL,NULL,'[{"error_class":"ValueError","message":"invalid","traceback":"Traceback (most recent call last):\n  File \"/srv/app/tests/formats/version_2.py\", line 67, in perform\n    raise ValueError(\"invalid\")\nValueError: invalid\n","execution":1,"at":1799415660.7767851}]',1799415660.7787085,NULL,NULL,NULL,4221139584);
INSERT INTO "jobkit_history" VALUES(25,'01a2f588-005a-7162-8f02-30833bd26105','tests.formats.version_2.StoredWorkflow','default',0,'finished',1,1799415660.6341298,NULL,1799415660.7818849,NULL,NULL,NULL,'{"args":["finish",{"$type":"record","class":"tests.sample.Account","value":[1]}],"names":["key","account"]}',NULL,'{"position":2,"batch_id":"01a2f588-005b-8720-8a0f-52d5b9a42f57"}',NULL,'[{"$type":"namedtuple","class":"tests.formats.version_2.TuplePoint","value":{"x":1}},{"$type":"attrs","class":"tests.formats.version_2.AttrsPoint","value":{"x":2}},{"$type":"struct","class":"tests.formats.version_2.StructPoint","value":{"x":3}},{"$type":"pydantic","class":"tests.formats.version_2.ModelPoint","value":{"x":4},"parameters":["builtins.int"]},{"$type":"unset","value":null},{"$type":"pydantic_url","class":"pydantic.networks.HttpUrl","value":{"url":"https://example.com/"}},{"$type":"pydantic_secret","class":"pydantic.types.SecretStr","value":{"secret":"value"}},{"$type":"IPv4Address","value":"192.0.2.1"},{"$type":"posix_path","value":"a/b"}]',NULL,1799415660.7897177,NULL,NULL,936748870689358851,NULL);
INSERT INTO "jobkit_history" VALUES(16,'01a2f588-005b-7720-8a0f-10d454b75dcf','tests.formats.version_2.StoredWorkflow','default',0,'cancelled',0,1799415660.6448648,NULL,1799415660.7443545,NULL,NULL,NULL,'{"args":["await_approval",{"$type":"record","class":"tests.sample.Account","value":[1]}],"names":["key","account"]}',NULL,'{"position":2,"event_names":["approved"]}',NULL,NULL,NULL,1799415660.8031178,NULL,NULL,936748870689358851,NULL);
INSERT INTO "jobkit_history" VALUES(28,'01a2f588-00f9-7d1a-8074-5e819d57a2a3','tests.formats.StoredJob','default',0,'finished',1,1799415660.8095388,NULL,1799415660.8149512,'01a2f588-0109-76a9-8f29-8834b0c8ffbe',NULL,NULL,'{"args":["first member",1],"names":["key","value"]}',NULL,NULL,NULL,'1',NULL,1799415660.817539,NULL,NULL,NULL,NULL);
INSERT INTO "jobkit_history" VALUES(30,'01a2f588-0109-76a9-8f29-df79f5610f09','tests.formats.StoredJob','default',0,'finished',1,1799415660.8130071,NULL,1799415660.8185453,'01a2f588-010c-7f36-8fb1-5ca31f39cf79',NULL,NULL,'{"args":["only member",3],"names":["key","value"]}',NULL,NULL,NULL,'3',NULL,1799415660.8206775,NULL,NULL,NULL,NULL);
INSERT INTO "jobkit_history" VALUES(31,'01a2f588-010c-7f36-8fb1-59591ee3cc77','tests.formats.version_2.SummaryJob','default',0,'finished',1,1799415660.8224576,NULL,1799415660.8300538,NULL,NULL,NULL,'{"args":["finished callback"],"names":["key"],"ended_batch_id":"01a2f588-010c-7f36-8fb1-5ca31f39cf79"}',NULL,NULL,NULL,'[3]',NULL,1799415660.8316848,NULL,NULL,NULL,NULL);
INSERT INTO "jobkit_history" VALUES(33,'01a2f588-010c-8f36-8fb1-5888dcae0b97','tests.formats.StoredJob','default',0,'finished',1,1799415660.843091,NULL,1799415660.853559,'01a2f588-010c-8f36-8fb1-5888dcae0b96',NULL,NULL,'{"args":["child before cancel"],"names":["key"]}',NULL,NULL,NULL,'null',NULL,1799415660.8589685,NULL,NULL,NULL,NULL);
INSERT INTO "jobkit_history" VALUES(44,'01a2f588-0180-784a-8580-66c7cc00b72e','tests.formats.ControlledJob','default',0,'discarded',0,1799415660.9459953,NULL,NULL,NULL,'01a2f588-0180-784a-8580-563a3b3b4371',NULL,'{"args":["blocked"],"names":["key"]}','{"unique":{"key":"unique:tests.formats.ControlledJob:a20481d6388fb288012792895641652f","until":"started"},"limit":{"key":"limit:tests.formats.ControlledJob:09125aa55a58d0622a3a34c9c0668ae6","to":1},"rate":{"key":"rate:tests.formats.ControlledJob:09125aa55a58d0622a3a34c9c0668ae6","to":1,"per":60.0}}',NULL,NULL,NULL,NULL,1799415660.9506333,NULL,NULL,NULL,NULL);
INSERT INTO "jobkit_history" VALUES(49,'01a2f588-0180-784a-8580-dfdb298e86f1','tests.formats.version_2.DebouncedJob','default',0,'discarded',0,1799415660.9659724,1799415720.9659724,NULL,NULL,'01a2f588-01ad-7fbf-849b-213e0518c673',NULL,'{"args":["superseded","document"],"names":["key","value"]}','{"debounce":{"key":"debounce:tests.formats.version_2.DebouncedJob:fb198a078fcae1656e607f8ec0b3b9c0","wait":60.0,"max_wait":600.0,"deadline":1799416260.9659724}}',NULL,NULL,NULL,NULL,1799415660.9797506,NULL,NULL,NULL,NULL);
CREATE TABLE jobkit_holds (
	id INTEGER NOT NULL,
	name VARCHAR(120) NOT NULL,
	job_row BIGINT NOT NULL,
	lingers DOUBLE NOT NULL,
	until DOUBLE,
	PRIMARY KEY (id)
);
INSERT INTO "jobkit_holds" VALUES(2,'paused:paused',0,0.0,1799415661.6189158);
INSERT INTO "jobkit_holds" VALUES(3,'unique:tests.formats.version_2.UniqueJob:33e219819eebe9f6e57f5250b7cab389',8,0.0,NULL);
INSERT INTO "jobkit_holds" VALUES(4,'unique:tests.formats.ControlledJob:81cb42beb07f385f34a681595bb18fc7',40,0.0,NULL);
INSERT INTO "jobkit_holds" VALUES(5,'unique:tests.formats.ControlledJob:7c9d84d9c13c1f1c47df338ebb47003c',42,0.0,NULL);
INSERT INTO "jobkit_holds" VALUES(6,'limit:tests.formats.ControlledJob:09125aa55a58d0622a3a34c9c0668ae6',42,0.0,NULL);
INSERT INTO "jobkit_holds" VALUES(7,'rate:tests.formats.ControlledJob:09125aa55a58d0622a3a34c9c0668ae6',42,60.0,NULL);
INSERT INTO "jobkit_holds" VALUES(8,'unique:tests.formats.ControlledJob:a20481d6388fb288012792895641652f',43,0.0,NULL);
INSERT INTO "jobkit_holds" VALUES(10,'debounce:tests.formats.version_2.DebouncedJob:fb198a078fcae1656e607f8ec0b3b9c0',50,0.0,NULL);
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
	attempts TEXT,
	share_key VARCHAR(32),
	share_weight DOUBLE,
	record_signature BIGINT DEFAULT '-1',
	error_fingerprint BIGINT,
	expires_at DOUBLE
);
INSERT INTO "jobkit_jobs" VALUES(1,'01a2f587-ffaa-73ce-89a5-a89bab67f197','tests.formats.StoredJob','default',0,'scheduled',0,1799415660.464736,1799416260.464736,NULL,NULL,NULL,NULL,'{"args":["relayed"],"names":["key"]}',NULL,NULL,NULL,NULL,NULL,1799416260.464736,NULL,NULL,NULL,0,0,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "jobkit_jobs" VALUES(5,'01a2f587-ffdf-7e76-874b-8115725b9546','tests.formats.StoredJob','default',0,'scheduled',1,1799415660.5527833,1799419285.723763,1799415660.5538898,NULL,NULL,'ConnectionError','{"args":["retrying"],"names":["key"]}',NULL,NULL,NULL,NULL,'[{"error_class":"ConnectionError","message":"no route","traceback":"Traceback (most recent call last):\n  File \"/srv/app/tests/formats/__init__.py\", line 43, in perform\n    raise ConnectionError(\"no route\")\nConnectionError: no route\n","execution":1,"at":1799415660.5551627}]',1799419285.723763,NULL,NULL,NULL,0,0,'{"builtins.ConnectionError":1}',NULL,NULL,NULL,519537598,NULL);
INSERT INTO "jobkit_jobs" VALUES(8,'01a2f588-004c-7174-8e09-7fd723f9b7b5','tests.formats.version_2.UniqueJob','paused',0,'ready',0,1799415660.6201589,NULL,NULL,NULL,NULL,NULL,'{"args":["survivor",3],"names":["key","value"]}','{"unique":{"key":"unique:tests.formats.version_2.UniqueJob:33e219819eebe9f6e57f5250b7cab389","until":"started"}}',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,0,0,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "jobkit_jobs" VALUES(10,'01a2f588-005a-7162-8f02-b3819e811ac2','tests.formats.version_2.StoredWorkflow','default',0,'suspended',0,1799415660.6345022,NULL,1799415660.6599691,NULL,NULL,NULL,'{"args":["await_children",{"$type":"record","class":"tests.sample.Account","value":[1]}],"names":["key","account"]}',NULL,'{"position":2,"batch_id":"01a2f588-0077-85a4-85e0-0811a3f93118"}',NULL,NULL,NULL,NULL,NULL,NULL,NULL,0,0,NULL,NULL,NULL,936748870689358851,NULL,NULL);
INSERT INTO "jobkit_jobs" VALUES(11,'01a2f588-005a-7b71-87b8-0fa32e880dfd','tests.formats.version_2.StoredWorkflow','default',0,'suspended',0,1799415660.6347327,NULL,1799415660.6784394,NULL,NULL,NULL,'{"args":["sleep",{"$type":"record","class":"tests.sample.Account","value":[1]}],"names":["key","account"]}',NULL,'{"position":2}',NULL,NULL,NULL,1799416260.6800811,NULL,NULL,NULL,0,0,NULL,NULL,NULL,936748870689358851,NULL,NULL);
INSERT INTO "jobkit_jobs" VALUES(17,'01a2f588-005b-7720-8a0f-216889dac4f0','tests.formats.version_2.StoredWorkflow','default',0,'suspended',0,1799415660.6451871,NULL,1799415660.7488112,NULL,NULL,NULL,'{"args":["await_approval",{"$type":"record","class":"tests.sample.Account","value":[1]}],"names":["key","account"]}',NULL,'{"position":2,"event_names":["approved"]}',NULL,NULL,NULL,NULL,NULL,NULL,NULL,0,0,NULL,NULL,NULL,936748870689358851,NULL,NULL);
INSERT INTO "jobkit_jobs" VALUES(20,'01a2f588-0077-85a4-85e0-0811a3f9311a','tests.formats.StoredJob','default',0,'scheduled',0,1799415660.6634042,1799416260.6634042,NULL,'01a2f588-0077-85a4-85e0-0811a3f93118',NULL,NULL,'{"args":["second child",2],"names":["key","value"]}',NULL,NULL,NULL,NULL,NULL,1799416260.6634042,NULL,NULL,NULL,0,0,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "jobkit_jobs" VALUES(22,'01a2f588-005a-7b71-87b8-14fd44188afe','tests.formats.version_2.StoredWorkflow','default',0,'suspended',0,1799415660.6349049,NULL,1799415660.7610164,NULL,NULL,NULL,'{"args":["restart",{"$type":"record","class":"tests.sample.Account","value":[1]},1],"names":["key","account","generation"]}',NULL,'{"position":2,"generation":1}',NULL,NULL,NULL,1799416260.762959,NULL,NULL,NULL,0,0,NULL,NULL,NULL,936748870689358851,NULL,NULL);
INSERT INTO "jobkit_jobs" VALUES(26,'01a2f588-00b9-8b7c-87d5-6c5f685eb501','tests.formats.StoredJob','default',0,'scheduled',0,1799415660.7710004,1799416260.7710004,NULL,'01a2f588-00b9-8b7c-87d5-6c5f685eb500',NULL,NULL,'{"args":["second compensation"],"names":["key"]}',NULL,NULL,NULL,NULL,NULL,1799416260.7710004,NULL,NULL,NULL,0,0,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "jobkit_jobs" VALUES(27,'01a2f588-005b-7720-8a0f-030d648b293d','tests.formats.version_2.StoredWorkflow','default',0,'suspended',0,1799415660.6354635,NULL,1799415660.7919188,NULL,NULL,NULL,'{"args":["await_event",{"$type":"record","class":"tests.sample.Account","value":[1]}],"names":["key","account"]}',NULL,'{"position":6,"event_names":["approved"]}',NULL,NULL,NULL,NULL,NULL,NULL,NULL,0,0,NULL,NULL,NULL,936748870689358851,NULL,NULL);
INSERT INTO "jobkit_jobs" VALUES(29,'01a2f588-0109-76a9-8f29-2185cb06b980','tests.formats.StoredJob','default',0,'scheduled',0,1799415660.8095501,1799416260.8095501,NULL,'01a2f588-0109-76a9-8f29-8834b0c8ffbe',NULL,NULL,'{"args":["second member",2],"names":["key","value"]}',NULL,NULL,NULL,NULL,NULL,1799416260.8095501,NULL,NULL,NULL,0,0,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "jobkit_jobs" VALUES(34,'01a2f588-010c-7f36-8fb1-753e73dd551b','tests.formats.version_2.StoredWorkflow','default',0,'cancelled',0,1799415660.8360765,NULL,NULL,NULL,NULL,NULL,'{"args":["await_cancel",{"$type":"record","class":"tests.sample.Account","value":[1]}],"names":["key","account"]}',NULL,'{"position":2,"batch_id":"01a2f588-010c-8f36-8fb1-5888dcae0b96"}',NULL,NULL,NULL,NULL,NULL,NULL,'cancel',0,0,NULL,NULL,NULL,936748870689358851,NULL,NULL);
INSERT INTO "jobkit_jobs" VALUES(35,'01a2f588-0143-79d7-818f-b6310d2e1bbe','tests.formats.version_2.StoredWorkflow','default',0,'running',0,1799415660.8676398,NULL,1799415660.8698533,NULL,NULL,NULL,'{"args":["sleep",{"$type":"record","class":"tests.sample.Account","value":[1]}],"names":["key","account"]}',NULL,NULL,NULL,NULL,NULL,NULL,NULL,1235928433341899,NULL,0,0,NULL,NULL,NULL,936748870689358851,NULL,NULL);
INSERT INTO "jobkit_jobs" VALUES(36,'01a2f588-014e-7858-82f3-860def15820c','tests.formats.StoredJob','default',0,'running',0,1799415660.878541,NULL,1799415660.8826196,NULL,NULL,NULL,'{"args":["running"],"names":["key"]}',NULL,NULL,NULL,NULL,NULL,NULL,NULL,1235928433341899,NULL,0,0,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "jobkit_jobs" VALUES(37,'01a2f588-014e-7858-82f3-a83d6cbe2dad','tests.formats.StoredJob','default',0,'isolated',2,1799415660.8859913,NULL,1799415660.8945408,NULL,NULL,'jobkit.errors.WorkerCrashed','{"args":["isolated"],"names":["key"]}',NULL,NULL,NULL,NULL,'[{"error_class":"jobkit.errors.WorkerCrashed","message":"The process that claimed the job died.","traceback":"","execution":1,"at":1799415660.8880537},{"error_class":"jobkit.errors.WorkerCrashed","message":"The process that claimed the job died.","traceback":"","execution":2,"at":1799415660.8979855}]',NULL,NULL,NULL,NULL,2,0,NULL,NULL,NULL,NULL,783194916,NULL);
INSERT INTO "jobkit_jobs" VALUES(38,'01a2f588-0165-7fdd-88d6-292633f0966d','tests.formats.SteppedJob','default',0,'ready',0,1799415660.9020355,NULL,1799415660.9056971,NULL,NULL,NULL,'{}',NULL,'{"completed":["first"],"current":"second","cursor":7}',NULL,NULL,NULL,NULL,NULL,NULL,NULL,0,0,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "jobkit_jobs" VALUES(39,'01a2f588-0165-7fdd-88d6-6cc4a7999585','tests.formats.StoredJob','paused',-1,'ready',0,1799415660.9141157,NULL,NULL,NULL,NULL,NULL,'{"args":["ready"],"names":["key"],"kwargs":{"value":[{"$type":"record","class":"tests.sample.Account","value":[1]},null,true,1,{"$type":"int","value":"0x400000000000000000"},1.5,{"$type":"float","value":"inf"},"é📨\u0000",{"$type":"str","value":"\\ud800"},{"$type":"bytes","value":"/w=="},{"$type":"tuple","value":[1]},{"$type":"set","value":[1]},{"$type":"frozenset","value":[2]},{"$type":"dict","value":[[1,"a"],["1","b"]]},{"$type":"dict","value":[["$type","x"]]},{"$type":"range","value":[1,9,2]},{"$type":"uuid","value":"00000000-0000-0000-0000-000000000007"},{"$type":"date","value":"2027-01-05"},{"$type":"time","value":"04:30:00"},{"$type":"timedelta","value":[1,0,1]},{"$type":"path","value":"a/b"},{"$type":"datetime","value":"2027-01-05T04:30:00+00:00"},{"$type":"datetime","value":{"at":"2026-10-25T02:30:00","zone":{"$type":"zone","value":"Europe/Berlin"},"fold":1}},{"$type":"dataclass","class":"tests.formats.Parcel","value":{"size":{"$type":"enum","class":"tests.formats.Size","value":"L"},"weight":{"$type":"decimal","value":"1.50"}}},{"$type":"namedtuple","class":"tests.formats.version_2.TuplePoint","value":{"x":1}},{"$type":"attrs","class":"tests.formats.version_2.AttrsPoint","value":{"x":2}},{"$type":"struct","class":"tests.formats.version_2.StructPoint","value":{"x":3}},{"$type":"pydantic","class":"tests.formats.version_2.ModelPoint","value":{"x":4},"parameters":["builtins.int"]},{"$type":"unset","value":null},{"$type":"pydantic_url","class":"pydantic.networks.HttpUrl","value":{"url":"https://example.com/"}},{"$type":"pydantic_secret","class":"pydantic.types.SecretStr","value":{"secret":"value"}},{"$type":"IPv4Address","value":"192.0.2.1"},{"$type":"posix_path","value":"a/b"}]},"metadata":{"tenant":"acme"},"timeout":30.0}',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,0,0,NULL,NULL,NULL,936748870689358851,NULL,NULL);
INSERT INTO "jobkit_jobs" VALUES(40,'01a2f588-0165-7fdd-88d6-b038ee421a51','tests.formats.ControlledJob','paused',0,'blocked',0,1799415660.9176831,NULL,NULL,NULL,NULL,NULL,'{"args":["paused"],"names":["key"]}','{"unique":{"key":"unique:tests.formats.ControlledJob:81cb42beb07f385f34a681595bb18fc7","until":"started"},"limit":{"key":"limit:tests.formats.ControlledJob:09125aa55a58d0622a3a34c9c0668ae6","to":1},"rate":{"key":"rate:tests.formats.ControlledJob:09125aa55a58d0622a3a34c9c0668ae6","to":1,"per":60.0}}',NULL,NULL,NULL,NULL,NULL,'paused:paused',NULL,NULL,0,0,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "jobkit_jobs" VALUES(41,'01a2f588-0165-7fdd-88d6-cedabc1cd8a5','tests.formats.StoredJob','default',0,'scheduled',0,1799415660.9260232,1799416260.9260232,NULL,NULL,NULL,NULL,'{"args":["scheduled"],"names":["key"]}',NULL,NULL,NULL,NULL,NULL,1799416260.9260232,NULL,NULL,NULL,0,0,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "jobkit_jobs" VALUES(42,'01a2f588-0180-784a-8580-00d284c0d777','tests.formats.ControlledJob','default',0,'ready',0,1799415660.9285476,NULL,NULL,NULL,NULL,NULL,'{"args":["holder"],"names":["key"]}','{"unique":{"key":"unique:tests.formats.ControlledJob:7c9d84d9c13c1f1c47df338ebb47003c","until":"started"},"limit":{"key":"limit:tests.formats.ControlledJob:09125aa55a58d0622a3a34c9c0668ae6","to":1},"rate":{"key":"rate:tests.formats.ControlledJob:09125aa55a58d0622a3a34c9c0668ae6","to":1,"per":60.0}}',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,0,0,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "jobkit_jobs" VALUES(43,'01a2f588-0180-784a-8580-563a3b3b4371','tests.formats.ControlledJob','default',0,'blocked',0,1799415660.9380765,NULL,NULL,NULL,NULL,NULL,'{"args":["blocked"],"names":["key"]}','{"unique":{"key":"unique:tests.formats.ControlledJob:a20481d6388fb288012792895641652f","until":"started"},"limit":{"key":"limit:tests.formats.ControlledJob:09125aa55a58d0622a3a34c9c0668ae6","to":1},"rate":{"key":"rate:tests.formats.ControlledJob:09125aa55a58d0622a3a34c9c0668ae6","to":1,"per":60.0}}',NULL,NULL,NULL,NULL,NULL,'limit:tests.formats.ControlledJob:09125aa55a58d0622a3a34c9c0668ae6',NULL,NULL,0,0,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "jobkit_jobs" VALUES(45,'01a2f588-0180-784a-8580-76990f4dcf21','tests.formats.version_2.FairJob','fair',0,'fair',0,1799415660.9540429,NULL,NULL,NULL,NULL,NULL,'{"args":["large tenant 1","large"],"names":["key","value"]}',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,0,0,NULL,'ec352267ae8c3976',2.0,NULL,NULL,NULL);
INSERT INTO "jobkit_jobs" VALUES(46,'01a2f588-0180-784a-8580-949d710776ea','tests.formats.version_2.FairJob','fair',0,'fair',0,1799415660.9580536,NULL,NULL,NULL,NULL,NULL,'{"args":["large tenant 2","large"],"names":["key","value"]}',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,0,0,NULL,'ec352267ae8c3976',2.0,NULL,NULL,NULL);
INSERT INTO "jobkit_jobs" VALUES(47,'01a2f588-0180-784a-8580-c67d98cdb827','tests.formats.version_2.FairJob','fair',0,'fair',0,1799415660.9583197,NULL,NULL,NULL,NULL,NULL,'{"args":["large tenant 3","large"],"names":["key","value"]}',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,0,0,NULL,'ec352267ae8c3976',2.0,NULL,NULL,NULL);
INSERT INTO "jobkit_jobs" VALUES(48,'01a2f588-0180-784a-8580-ce6d03fb63a0','tests.formats.version_2.FairJob','fair',0,'fair',0,1799415660.9619644,NULL,NULL,NULL,NULL,NULL,'{"args":["small tenant","small"],"names":["key","value"]}',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,0,0,NULL,'44ed30eecc8ca7d7',2.0,NULL,NULL,NULL);
INSERT INTO "jobkit_jobs" VALUES(50,'01a2f588-01ad-7fbf-849b-213e0518c673','tests.formats.version_2.DebouncedJob','default',0,'scheduled',0,1799415660.9740114,1799415720.9740114,NULL,NULL,NULL,NULL,'{"args":["debounced","document"],"names":["key","value"]}','{"debounce":{"key":"debounce:tests.formats.version_2.DebouncedJob:fb198a078fcae1656e607f8ec0b3b9c0","wait":60.0,"max_wait":600.0,"deadline":1799416260.9659724}}',NULL,NULL,NULL,NULL,1799415720.9740114,NULL,NULL,NULL,0,0,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "jobkit_jobs" VALUES(51,'01a2f588-01ad-7fbf-849b-2aae21bcfd5b','tests.formats.version_2.ChunkedJob','default',0,'ready',0,1799415660.9820445,NULL,NULL,NULL,NULL,NULL,'{"args":[1],"names":["number"],"chunk_key":"407e1d347e3ce24fb375629d861d38db"}',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,0,0,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "jobkit_jobs" VALUES(52,'01a2f588-01ad-7fbf-849b-30a6537f7a90','tests.formats.version_2.ChunkedJob','default',0,'ready',0,1799415660.9820445,NULL,NULL,NULL,NULL,NULL,'{"args":[2],"names":["number"],"chunk_key":"e1aa53de6ec65ffec1ed53fffccb3e50"}',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,0,0,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "jobkit_jobs" VALUES(53,'01a2f588-01ad-7fbf-849b-37bca8920edb','tests.formats.version_2.ChunkedJob','default',0,'ready',0,1799415660.9820445,NULL,NULL,NULL,NULL,NULL,'{"args":[3],"names":["number"],"chunk_key":"407e1d347e3ce24fb375629d861d38db"}',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,0,0,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "jobkit_jobs" VALUES(54,'01a2f588-01ad-7fbf-849b-3b5322f3d80b','tests.formats.StoredJob','paused',0,'ready',0,1799415660.9860997,NULL,NULL,NULL,NULL,NULL,'{"args":["expiring"],"names":["key"]}',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,0,0,NULL,NULL,NULL,NULL,NULL,1799419260.9860997);
INSERT INTO "jobkit_jobs" VALUES(55,'01a2f588-01ad-7fbf-849b-40f2058dd82f','tests.formats.StoredJob','default',0,'ready',0,1799415660.9899721,NULL,NULL,NULL,NULL,NULL,'{"args":["unexpired"],"names":["key"]}',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,0,0,NULL,NULL,NULL,NULL,NULL,1799419260.9899721);
INSERT INTO "jobkit_jobs" VALUES(56,'01a2f588-01ad-7fbf-849b-43f8f7d22290','tests.formats.version_2.StoredWorkflow','default',0,'ready',0,1799415661.0060089,NULL,NULL,NULL,NULL,NULL,'{"args":["finish",{"$type":"record","class":"tests.sample.Account","value":[1]}],"names":["key","account"]}',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,0,0,NULL,NULL,NULL,936748870689358851,NULL,NULL);
CREATE TABLE jobkit_lost_workers (
	id BIGINT NOT NULL,
	hostname VARCHAR(255) NOT NULL,
	pid INTEGER NOT NULL,
	lost_at DOUBLE NOT NULL,
	reason TEXT NOT NULL,
	job_count INTEGER NOT NULL,
	queues TEXT NOT NULL,
	PRIMARY KEY (id)
);
INSERT INTO "jobkit_lost_workers" VALUES(3569179157335010,'worker-1',4242,1799415661.0114627,'it died with SIGKILL',1,'["*"]');
CREATE TABLE jobkit_outbox (
	entry_id VARCHAR(36) NOT NULL,
	part INTEGER NOT NULL,
	adapter VARCHAR(255) NOT NULL,
	bind_key VARCHAR(255) NOT NULL,
	other_bind_keys TEXT,
	job_count INTEGER NOT NULL,
	created_at DOUBLE NOT NULL,
	lease_id VARCHAR(36),
	leased_until DOUBLE NOT NULL,
	body TEXT,
	PRIMARY KEY (entry_id, part)
);
INSERT INTO "jobkit_outbox" VALUES('01a2f588-0299-79c5-85e2-2c13ed5f1969',0,'solid','',NULL,4,1799415661.2107306,NULL,1799415666.2107306,'[["enqueue",[[["01a2f588-0295-714f-8649-ac2282b82414","tests.formats.StoredJob","default",0,"{\"args\":[\"outbox job\"],\"names\":[\"key\"]}",1799415661.2074187,null,null,null,null,0,null,null,0,null,null,null]]]],["enqueue",[[["01a2f588-0297-77ea-8e47-6d3717414974","tests.formats.version_2.StoredWorkflow","default",0,"{\"args\":[\"await_approval\",{\"$type\":\"record\",\"class\":\"tests.sample.Account\",\"value\":[1]}],\"names\":[\"key\",\"account\"]}",1799415661.2075264,null,null,null,null,0,null,null,0,null,null,null]]]],["insert_event",["01a2f588-0297-77ea-8e47-6d3717414974","approved","6"]],["enqueue",[[["01a2f588-0297-77ea-8e47-76c7315e481e","tests.formats.StoredJob","default",0,"{\"args\":[\"outbox cancelled\"],\"names\":[\"key\"]}",1799415661.208445,null,null,null,null,0,null,null,0,null,null,null]]]],["cancel_job",["01a2f588-0297-77ea-8e47-76c7315e481e"]],["add_batch_members",["01a2f588-0298-77e9-887d-c9e3126d0b37",[["01a2f588-0298-77e9-887d-3d4a43a65eed","tests.formats.StoredJob","default",0,"{\"args\":[\"outbox member\",7],\"names\":[\"key\",\"value\"]}",1799415661.2085476,null,null,"01a2f588-0298-77e9-887d-c9e3126d0b37",null,0,null,null,0,null,null,null]],{"on_success":["01a2f588-0298-77e9-887d-c48b00538735","tests.formats.version_2.SummaryJob","default",0,"{\"args\":[\"outbox callback\"],\"names\":[\"key\"]}",1799415661.208525,null,null,null,null,0,null,null,0,null,null,null]}]],["save_schedule",[["kept",false,"every year","UTC","latest",null,"[\"01a2f588-0298-77e9-887d-dcd12f2dd4ac\",\"tests.formats.StoredJob\",\"default\",0,\"{\\\"args\\\":[\\\"kept\\\"],\\\"names\\\":[\\\"key\\\"]}\",1799415661.209501,null,null,null,null,0,null,null,0,null,null,null]",null,1830297600.0]]],["save_schedule",[["removed",false,"every year","UTC","latest",null,"[\"01a2f588-0299-79c5-85e2-08ecb11c49f1\",\"tests.formats.StoredJob\",\"default\",0,\"{\\\"args\\\":[\\\"removed\\\"],\\\"names\\\":[\\\"key\\\"]}\",1799415661.2100792,null,null,null,null,0,null,null,0,null,null,null]",null,1830297600.0]]],["delete_schedules",[["removed"]]]]');
CREATE TABLE jobkit_outbox_receipts (
	entry_id VARCHAR(36) NOT NULL,
	created_at DOUBLE NOT NULL,
	PRIMARY KEY (entry_id)
);
INSERT INTO "jobkit_outbox_receipts" VALUES('01a2f587-ffb2-7e00-8a75-c2b92ea0696a',1799415660.4696438);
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
INSERT INTO "jobkit_processes" VALUES(1235928433341899,NULL,'worker-1',5235,1799415660.506475,1799415660.5064752,'{"queues":["*"],"threads":1}',NULL);
CREATE TABLE jobkit_results (
	id INTEGER NOT NULL,
	batch_id VARCHAR(36) NOT NULL,
	job_id VARCHAR(36) NOT NULL,
	state VARCHAR(10),
	result TEXT,
	error_class VARCHAR(255),
	awaited_job_id VARCHAR(36),
	PRIMARY KEY (id)
);
INSERT INTO "jobkit_results" VALUES(1,'01a2f588-0077-85a4-85e0-0811a3f93118','01a2f588-0077-85a4-85e0-0811a3f9311b',NULL,NULL,NULL,'01a2f588-004c-7174-8e09-7fd723f9b7b5');
INSERT INTO "jobkit_results" VALUES(2,'01a2f588-005b-8720-8a0f-52d5b9a42f57','01a2f588-005b-8720-8a0f-52d5b9a42f58','finished','[{"$type":"namedtuple","class":"tests.formats.version_2.TuplePoint","value":{"x":1}},{"$type":"attrs","class":"tests.formats.version_2.AttrsPoint","value":{"x":2}},{"$type":"struct","class":"tests.formats.version_2.StructPoint","value":{"x":3}},{"$type":"pydantic","class":"tests.formats.version_2.ModelPoint","value":{"x":4},"parameters":["builtins.int"]},{"$type":"unset","value":null},{"$type":"pydantic_url","class":"pydantic.networks.HttpUrl","value":{"url":"https://example.com/"}},{"$type":"pydantic_secret","class":"pydantic.types.SecretStr","value":{"secret":"value"}},{"$type":"IPv4Address","value":"192.0.2.1"},{"$type":"posix_path","value":"a/b"}]',NULL,NULL);
INSERT INTO "jobkit_results" VALUES(3,'01a2f588-0077-85a4-85e0-0811a3f93118','01a2f588-0077-85a4-85e0-0811a3f93119','finished','1',NULL,NULL);
INSERT INTO "jobkit_results" VALUES(4,'01a2f588-00b9-8b7c-87d5-1892e9e5c9c5','01a2f588-00b9-8b7c-87d5-1892e9e5c9c6','finished','null',NULL,NULL);
INSERT INTO "jobkit_results" VALUES(5,'01a2f588-00b9-8b7c-87d5-3c0ba97f96ff','01a2f588-00b9-8b7c-87d5-3c0ba97f9700','failed',NULL,'ValueError',NULL);
INSERT INTO "jobkit_results" VALUES(6,'01a2f588-0109-76a9-8f29-8834b0c8ffbe','01a2f588-00f9-7d1a-8074-5e819d57a2a3','finished','1',NULL,NULL);
INSERT INTO "jobkit_results" VALUES(7,'01a2f588-010c-7f36-8fb1-5ca31f39cf79','01a2f588-0109-76a9-8f29-df79f5610f09','finished','3',NULL,NULL);
INSERT INTO "jobkit_results" VALUES(8,'01a2f588-010c-8f36-8fb1-5888dcae0b96','01a2f588-010c-8f36-8fb1-5888dcae0b97','finished','null',NULL,NULL);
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
INSERT INTO "jobkit_schedules" VALUES('nightly',0,'every day at 4am Europe/Berlin','Europe/Berlin','latest',NULL,'["01a2f588-01ad-7fbf-849b-4313a94f7251","tests.formats.StoredJob","default",0,"{\"args\":[\"tick\"],\"names\":[\"key\"]}",1799415660.9918032,null,null,null,null,0,null,null,0,null,null,null]',NULL,1799463600.0);
CREATE TABLE jobkit_version (
	version_num VARCHAR(32) NOT NULL,
	CONSTRAINT jobkit_version_pkc PRIMARY KEY (version_num)
);
INSERT INTO "jobkit_version" VALUES('0002');
CREATE TABLE jobkit_workflow_entries (
	workflow_id VARCHAR(36) NOT NULL,
	position INTEGER NOT NULL,
	kind VARCHAR(12) NOT NULL,
	name VARCHAR(255) NOT NULL,
	occurrence INTEGER NOT NULL,
	state VARCHAR(10) NOT NULL,
	started_at DOUBLE NOT NULL,
	fingerprint VARCHAR(32),
	ended_at DOUBLE,
	due_at DOUBLE,
	origin TEXT,
	batch_id VARCHAR(36),
	child_count INTEGER,
	last_result_id BIGINT,
	data TEXT,
	PRIMARY KEY (workflow_id, position)
);
INSERT INTO "jobkit_workflow_entries" VALUES('01a2f588-005a-7162-8f02-30833bd26105',1,'step','reserve',1,'finished',1799415660.6486056,'4d369f18906602877684b2b1ef2702f4',1799415660.6487174,NULL,'tests.formats.version_2:reserve',NULL,NULL,NULL,'{"$type":"record","class":"tests.sample.Account","value":[1]}');
INSERT INTO "jobkit_workflow_entries" VALUES('01a2f588-005a-7162-8f02-30833bd26105',2,'children','StoredJob',1,'finished',1799415660.6526048,'e5bfecbd7fe06c85047fc208c259b89c',1799415660.7849951,NULL,NULL,'01a2f588-005b-8720-8a0f-52d5b9a42f57',1,2,NULL);
INSERT INTO "jobkit_workflow_entries" VALUES('01a2f588-005a-7162-8f02-b3819e811ac2',1,'step','reserve',1,'finished',1799415660.6614742,'3d4bcd385b654604a130c69f2414d922',1799415660.661572,NULL,'tests.formats.version_2:reserve',NULL,NULL,NULL,'{"$type":"record","class":"tests.sample.Account","value":[1]}');
INSERT INTO "jobkit_workflow_entries" VALUES('01a2f588-005a-7162-8f02-b3819e811ac2',2,'children','StoredJob',1,'waiting',1799415660.6633503,'3e0009812ff412a1e15145dfc382a96e',NULL,NULL,NULL,'01a2f588-0077-85a4-85e0-0811a3f93118',3,NULL,NULL);
INSERT INTO "jobkit_workflow_entries" VALUES('01a2f588-005a-7b71-87b8-0fa32e880dfd',1,'step','reserve',1,'finished',1799415660.6793718,'c1bedb261c33e67d074816515ec07b49',1799415660.6794701,NULL,'tests.formats.version_2:reserve',NULL,NULL,NULL,'{"$type":"record","class":"tests.sample.Account","value":[1]}');
INSERT INTO "jobkit_workflow_entries" VALUES('01a2f588-005a-7b71-87b8-0fa32e880dfd',2,'sleep','sleep',1,'waiting',1799415660.6800811,NULL,NULL,1799416260.6800811,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "jobkit_workflow_entries" VALUES('01a2f588-005a-7b71-87b8-3568e1960f57',1,'step','reserve',1,'finished',1799415660.6943243,'65d875ca7718778bab979be1739fc198',1799415660.6944194,NULL,'tests.formats.version_2:reserve',NULL,NULL,NULL,'{"$type":"record","class":"tests.sample.Account","value":[1]}');
INSERT INTO "jobkit_workflow_entries" VALUES('01a2f588-005a-7b71-87b8-3568e1960f57',2,'step','charge',1,'failed',1799415660.6962376,'a6a1aee62dc3d44400f641a52d30863e',1799415660.6970155,NULL,'tests.formats.version_2:charge',NULL,NULL,NULL,'{"error_class":"PermissionError","message":"[Errno 13] no balance","tree":["error",["builtins.PermissionError","builtins.OSError","builtins.Exception","builtins.BaseException","builtins.object"],[["value",13],["value","no balance"]],{}]}');
INSERT INTO "jobkit_workflow_entries" VALUES('01a2f588-005a-7b71-87b8-3568e1960f57',3,'end','failed',0,'finished',1799415660.7073629,NULL,1799415660.7120533,NULL,NULL,NULL,NULL,NULL,'["01a2f588-005a-7b71-87b8-3568e1960f57","tests.formats.version_2.StoredWorkflow","default",0,"{\"args\":[\"fail\",{\"$type\":\"record\",\"class\":\"tests.sample.Account\",\"value\":[1]}],\"names\":[\"key\",\"account\"]}",1799415660.6351109,null,null,null,null,0,null,null,0,null,null,null]');
INSERT INTO "jobkit_workflow_entries" VALUES('01a2f588-005a-7b71-87b8-96f2263ca3ec',1,'step','reserve',1,'finished',1799415660.7168703,'0f26ead0c5d15292baca0621616829a0',1799415660.7169669,NULL,'tests.formats.version_2:reserve',NULL,NULL,NULL,'{"$type":"record","class":"tests.sample.Account","value":[1]}');
INSERT INTO "jobkit_workflow_entries" VALUES('01a2f588-005a-7b71-87b8-96f2263ca3ec',2,'compensation','StoredJob',1,'added',1799415660.7193587,'3911e93488e0f8e26a09956d29b9c49b',NULL,NULL,NULL,NULL,NULL,NULL,'["01a2f588-00ae-7c00-8377-47a26e16ab58","tests.formats.StoredJob","default",0,"{\"args\":[\"third compensation\"],\"names\":[\"key\"],\"wait\":30.0,\"expires_in\":7200.0}",1799415660.7193682,1799415690.7193682,null,null,null,0,null,null,0,null,null,null]');
INSERT INTO "jobkit_workflow_entries" VALUES('01a2f588-005a-7b71-87b8-96f2263ca3ec',3,'compensation','StoredJob',2,'waiting',1799415660.7710004,'9290484bdc07925f3bb19edb9c513981',NULL,NULL,NULL,'01a2f588-00b9-8b7c-87d5-6c5f685eb500',1,NULL,'["01a2f588-00af-7f9d-8243-c94216b775d4","tests.formats.StoredJob","default",0,"{\"args\":[\"second compensation\"],\"names\":[\"key\"],\"wait\":600.0}",1799415660.7200232,1799416260.7200232,null,null,null,0,null,null,0,null,null,null]');
INSERT INTO "jobkit_workflow_entries" VALUES('01a2f588-005a-7b71-87b8-96f2263ca3ec',4,'compensation','StoredJob',3,'finished',1799415660.7294335,'e8b8c323ea13ff63798bc5f8bd82a6a5',1799415660.7710004,NULL,NULL,'01a2f588-00b9-8b7c-87d5-1892e9e5c9c5',1,NULL,'["01a2f588-00af-7f9d-8243-d5f24e025589","tests.formats.StoredJob","default",0,"{\"args\":[\"first compensation\"],\"names\":[\"key\"]}",1799415660.7206485,null,null,null,null,0,null,null,0,null,null,null]');
INSERT INTO "jobkit_workflow_entries" VALUES('01a2f588-005a-7b71-87b8-96f2263ca3ec',5,'step','charge',1,'failed',1799415660.7209849,'a6a1aee62dc3d44400f641a52d30863e',1799415660.7223058,NULL,'tests.formats.version_2:charge',NULL,NULL,NULL,'{"error_class":"PermissionError","message":"[Errno 13] no balance","tree":["error",["builtins.PermissionError","builtins.OSError","builtins.Exception","builtins.BaseException","builtins.object"],[["value",13],["value","no balance"]],{}]}');
INSERT INTO "jobkit_workflow_entries" VALUES('01a2f588-005a-7b71-87b8-96f2263ca3ec',6,'end','failed',0,'waiting',1799415660.7277563,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'["01a2f588-005a-7b71-87b8-96f2263ca3ec","tests.formats.version_2.StoredWorkflow","default",0,"{\"args\":[\"compensate\",{\"$type\":\"record\",\"class\":\"tests.sample.Account\",\"value\":[1]}],\"names\":[\"key\",\"account\"]}",1799415660.6352851,null,null,null,null,0,null,null,0,null,null,null]');
INSERT INTO "jobkit_workflow_entries" VALUES('01a2f588-005b-7720-8a0f-030d648b293d',1,'step','reserve',1,'finished',1799415660.7349427,'2990f9620cadc54a39483d98c97eea2f',1799415660.7350349,NULL,'tests.formats.version_2:reserve',NULL,NULL,NULL,'{"$type":"record","class":"tests.sample.Account","value":[1]}');
INSERT INTO "jobkit_workflow_entries" VALUES('01a2f588-005b-7720-8a0f-030d648b293d',2,'event','approved',1,'finished',1799415660.7360766,NULL,1799415660.7371709,NULL,'approved',NULL,NULL,NULL,'1');
INSERT INTO "jobkit_workflow_entries" VALUES('01a2f588-005b-7720-8a0f-030d648b293d',3,'event','unsent',1,'timed_out',1799415660.7379677,NULL,1799415660.7386594,1799415660.7379677,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "jobkit_workflow_entries" VALUES('01a2f588-005b-7720-8a0f-030d648b293d',4,'step','charge',1,'caught',1799415660.7389414,'a6a1aee62dc3d44400f641a52d30863e',1799415660.7397714,NULL,'tests.formats.version_2:charge',NULL,NULL,NULL,'{"error_class":"PermissionError","message":"[Errno 13] no balance","tree":["error",["builtins.PermissionError","builtins.OSError","builtins.Exception","builtins.BaseException","builtins.object"],[["value",13],["value","no balance"]],{}]}');
INSERT INTO "jobkit_workflow_entries" VALUES('01a2f588-005b-7720-8a0f-030d648b293d',5,'children','FailingChildJob',1,'caught',1799415660.7403615,'ec6e10e83bbc5845175e51fb47bf6c3d',1799415660.7940469,NULL,NULL,'01a2f588-00b9-8b7c-87d5-3c0ba97f96ff',1,5,NULL);
INSERT INTO "jobkit_workflow_entries" VALUES('01a2f588-005b-7720-8a0f-10d454b75dcf',1,'step','reserve',1,'finished',1799415660.7453218,'a32353b270f5e01c9e9060e532d1e1bb',1799415660.7454219,NULL,'tests.formats.version_2:reserve',NULL,NULL,NULL,'{"$type":"record","class":"tests.sample.Account","value":[1]}');
INSERT INTO "jobkit_workflow_entries" VALUES('01a2f588-005b-7720-8a0f-10d454b75dcf',2,'event','approved',1,'waiting',1799415660.7460914,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "jobkit_workflow_entries" VALUES('01a2f588-005b-7720-8a0f-216889dac4f0',1,'step','reserve',1,'finished',1799415660.7496612,'a32353b270f5e01c9e9060e532d1e1bb',1799415660.7497523,NULL,'tests.formats.version_2:reserve',NULL,NULL,NULL,'{"$type":"record","class":"tests.sample.Account","value":[1]}');
INSERT INTO "jobkit_workflow_entries" VALUES('01a2f588-005b-7720-8a0f-216889dac4f0',2,'event','approved',1,'waiting',1799415660.7504864,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "jobkit_workflow_entries" VALUES('01a2f588-005a-7b71-87b8-14fd44188afe',1,'step','reserve',1,'finished',1799415660.7621005,'1790b2666f9fa308defe20bc0aa77fa0',1799415660.7621973,NULL,'tests.formats.version_2:reserve',NULL,NULL,NULL,'{"$type":"record","class":"tests.sample.Account","value":[1]}');
INSERT INTO "jobkit_workflow_entries" VALUES('01a2f588-005a-7b71-87b8-14fd44188afe',2,'sleep','sleep',1,'waiting',1799415660.762959,NULL,NULL,1799416260.762959,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "jobkit_workflow_entries" VALUES('01a2f588-005b-7720-8a0f-030d648b293d',6,'event','approved',2,'waiting',1799415660.7955518,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "jobkit_workflow_entries" VALUES('01a2f588-005b-7720-8a0f-10d454b75dcf',3,'end','cancelled',0,'finished',1799415660.8024349,NULL,1799415660.8073027,NULL,NULL,NULL,NULL,NULL,'["01a2f588-005b-7720-8a0f-10d454b75dcf","tests.formats.version_2.StoredWorkflow","default",0,"{\"args\":[\"await_approval\",{\"$type\":\"record\",\"class\":\"tests.sample.Account\",\"value\":[1]}],\"names\":[\"key\",\"account\"]}",1799415660.6448648,null,null,null,null,0,null,null,0,null,null,null]');
INSERT INTO "jobkit_workflow_entries" VALUES('01a2f588-010c-7f36-8fb1-753e73dd551b',1,'step','reserve',1,'finished',1799415660.8422043,'70e1404bb3c71c16f03a5e9893a4b64d',1799415660.8423002,NULL,'tests.formats.version_2:reserve',NULL,NULL,NULL,'{"$type":"record","class":"tests.sample.Account","value":[1]}');
INSERT INTO "jobkit_workflow_entries" VALUES('01a2f588-010c-7f36-8fb1-753e73dd551b',2,'children','StoredJob',1,'waiting',1799415660.8430791,'49c4f19dd255985208daceb7b7a9ccd4',NULL,NULL,NULL,'01a2f588-010c-8f36-8fb1-5888dcae0b96',1,NULL,NULL);
INSERT INTO "jobkit_workflow_entries" VALUES('01a2f588-0143-79d7-818f-b6310d2e1bbe',1,'step','reserve',1,'finished',1799415660.871654,'c1bedb261c33e67d074816515ec07b49',1799415660.8717532,NULL,'tests.formats.version_2:reserve',NULL,NULL,NULL,'{"$type":"record","class":"tests.sample.Account","value":[1]}');
INSERT INTO "jobkit_workflow_entries" VALUES('01a2f588-0143-79d7-818f-b6310d2e1bbe',2,'sleep','sleep',1,'waiting',1799415660.8744011,NULL,NULL,1799416260.8744011,NULL,NULL,NULL,NULL,NULL);
CREATE TABLE jobkit_workflow_events (
	id INTEGER NOT NULL,
	workflow_id VARCHAR(36) NOT NULL,
	name VARCHAR(100) NOT NULL,
	payload TEXT NOT NULL,
	sent_at DOUBLE NOT NULL,
	PRIMARY KEY (id)
);
INSERT INTO "jobkit_workflow_events" VALUES(2,'01a2f588-005b-7720-8a0f-030d648b293d','buffered','"early"',1799415660.6441262);
INSERT INTO "jobkit_workflow_events" VALUES(3,'01a2f588-005b-7720-8a0f-216889dac4f0','approved','5',1799415661.0185118);
CREATE TABLE jobkit_workflow_wakeups (
	id INTEGER NOT NULL,
	workflow_id VARCHAR(36) NOT NULL,
	PRIMARY KEY (id)
);
INSERT INTO "jobkit_workflow_wakeups" VALUES(1,'01a2f588-005b-7720-8a0f-216889dac4f0');
CREATE UNIQUE INDEX jobkit_jobs_job_id ON jobkit_jobs (job_id);
CREATE INDEX jobkit_jobs_fair ON jobkit_jobs (state, queue, priority, share_key, id) WHERE share_key IS NOT NULL AND worker_id IS NULL;
CREATE INDEX jobkit_jobs_line ON jobkit_jobs (state, queue, priority, id);
CREATE INDEX jobkit_jobs_expiry ON jobkit_jobs (expires_at) WHERE expires_at IS NOT NULL;
CREATE INDEX jobkit_jobs_record ON jobkit_jobs (record_signature) WHERE record_signature IS NOT NULL;
CREATE INDEX jobkit_jobs_error ON jobkit_jobs (error_class) WHERE error_class IS NOT NULL;
CREATE INDEX jobkit_jobs_blocked ON jobkit_jobs (blocked_on, priority, id) WHERE blocked_on IS NOT NULL;
CREATE INDEX jobkit_jobs_due ON jobkit_jobs (due_at) WHERE due_at IS NOT NULL;
CREATE INDEX jobkit_jobs_batch ON jobkit_jobs (batch_id) WHERE batch_id IS NOT NULL;
CREATE INDEX jobkit_history_record ON jobkit_history (record_signature) WHERE record_signature IS NOT NULL;
CREATE INDEX jobkit_history_batch ON jobkit_history (batch_id, job_id) WHERE batch_id IS NOT NULL;
CREATE INDEX jobkit_history_failures ON jobkit_history (state, job_class, error_class, error_fingerprint, finished_at) WHERE state = 'failed';
CREATE INDEX jobkit_history_ended ON jobkit_history (state, finished_at);
CREATE INDEX jobkit_holds_job ON jobkit_holds (job_row);
CREATE INDEX jobkit_holds_until ON jobkit_holds (until) WHERE until IS NOT NULL;
CREATE INDEX jobkit_holds_key ON jobkit_holds (name, id);
CREATE INDEX jobkit_batches_finished ON jobkit_batches (finished_at);
CREATE INDEX jobkit_batch_entries_batch ON jobkit_batch_entries (batch_id);
CREATE INDEX jobkit_schedules_next ON jobkit_schedules (next_tick);
CREATE INDEX jobkit_outbox_receipts_created ON jobkit_outbox_receipts (created_at);
CREATE INDEX jobkit_workflow_entries_batch ON jobkit_workflow_entries (batch_id) WHERE batch_id IS NOT NULL;
CREATE INDEX jobkit_workflow_events_line ON jobkit_workflow_events (workflow_id, id);
CREATE INDEX jobkit_results_batch ON jobkit_results (batch_id);
CREATE INDEX jobkit_results_awaited ON jobkit_results (awaited_job_id) WHERE awaited_job_id IS NOT NULL;
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('jobkit_jobs',56);
COMMIT;
