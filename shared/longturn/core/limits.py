"""Every size, depth and count that longturn bounds. `docs/limits.md` states each of them."""

KIB = 1024
MIB = 1024 * KIB

NAME_PATTERN = r"^[A-Za-z0-9_-]{1,64}$"
ID_PATTERN = r"^[A-Za-z0-9_-]{1,128}$"
OWNER_PATTERN = r"^[A-Za-z0-9][A-Za-z0-9_@.:+-]{0,127}$"
BETA_PATTERN = r"^[A-Za-z0-9._-]{1,128}$"

# What comes in.
REQUEST_BYTES = 32 * MIB
JSON_DEPTH = 64
JSON_VALUES = 500_000
METADATA_BYTES = 16 * KIB
NOTIFY_TARGETS = 10
BETAS = 32
RESULT_BYTES = 64 * MIB
DEFINITION_BYTES = 8 * MIB
BUS_MESSAGE_BYTES = 512 * KIB
ERROR_CHARS = 4_000
DECODED_PIXELS = 100_000_000

# What a service spends on it.
SMALL_BYTES = 64 * KIB  # up to this size, work is not counted in a budget, and stays on the loop
SLICE_BYTES = 256 * KIB
DECODER_BYTES = 512 * MIB
DECODER_SECONDS = 60.0

# What the model is shown.
PROPERTY_NAME_CHARS = 64
SERVER_INSTRUCTIONS_CHARS = 20_000
EXCERPT_CHARS = 100_000
RESULTS_PER_TURN_IN_FULL = 8
MESSAGE_CHARS = 1_000_000
TRIMMED_CHARS = 2_000
IMAGE_PIXELS = 2_000
IMAGE_BYTES = 3 * MIB
IMAGE_PAGES = 20
IMAGE_PIECES = 10
DOCUMENT_BYTES = 12 * MIB
MEDIA_COUNT = 100
MEDIA_BYTES = 20 * MIB
RECALL_CHARS = 20_000

# What a job, its ending or its check-in lists.
UNSETTLED_SHOWN = 100
LISTED_INPUT_BYTES = 16 * KIB

# Waiting.
LONGEST_WAIT_SECONDS = 366 * 86_400
SIGNAL_BYTES = MIB
SIGNAL_DAYS = 7
EARLY_SIGNALS = 100_000
EARLY_SIGNAL_BYTES = 1024 * MIB
BACKGROUND_CALLS = 100
REMEMBERED_LISTENERS = 100

# How often something is tried.
TURN_FAILURES = 10
CALL_LOSSES = 5
SUSPECT_LOSSES = 2
ALONE_SECONDS = 10.0
CALL_MISDELIVERIES = 50
READER_DEATHS = 3
COMPACTION_ATTEMPTS = 3
CONTAINER_ERRORS = 5
ABANDONED_REPLIES = 3
RESUMPTIONS = 4  # of one reply
RESUMPTION_FAILURES = 3  # then the turn begins again
CACHE_REFRESHES = 100  # between two requests, however cheap they are
NUDGES = 2
OUTPUT_REPAIRS = 3
HOOK_RETRIES = 5
HOOK_SECONDS = 60.0
LOOP_WARNING = 3
LOOP_FAILURE = 8
LOOP_PERIOD = 4
LONGEST_BACKOFF_SECONDS = 60.0

# Schedules and triggers.
SCHEDULES = 10_000
SCHEDULE_BYTES = 64 * KIB
CRON_CHARS = 500
FIRINGS_KEPT = 50
MISSED_COUNTED = 10_000
ANNOUNCEMENT_SECONDS = 3_600  # between two of one schedule
REMINDER_SECONDS = 12 * 3_600  # while nothing has changed
TRIGGER_BYTES = 512 * KIB

# Owners, and a job's own settings.
INSTRUCTIONS_CHARS = 100_000
OFFERED_TOOLS = 10_000
SECRETS = 20
SECRET_BYTES = 8 * KIB
MAX_RUNNING = 10_000
TOKEN_SECONDS = 30 * 86_400
TOKEN_AGENTS = 20
TOKEN_METADATA_BYTES = 2 * KIB  # a token must fit in a header
OWNER_REQUESTS = 100  # open at once, in one gateway
USAGE_GROUPS = 10_000

# Search.
TITLE_CHARS = 120
INDEXED_CHARS = 20_000  # of a task
INDEXED_WORDS = 500  # of a task, and again of its metadata
QUERY_CHARS = 500
QUERY_TERMS = 50
STUCK_CANDIDATES = 1_000  # the jobs that one page of `status=stuck` looks at
SEARCHED_JOBS = 20_000  # for one page

# Subagents.
SUBAGENT_DEPTH = 3
SUBAGENT_FAN_OUT = 16

# What a job's state remembers, so that a step's cost does not grow with the job's history.
REMEMBERED_MESSAGE_IDS = 256
REMEMBERED_DECISIONS = 128  # 64 decisions, each with its idempotency key
REMEMBERED_FACTS = 1_000
REMEMBERED_FILES = 200
REMEMBERED_VIEWS = 100  # of files in memory

# Skills, memory and tool search.
SKILLS = 200
SKILL_FILES = 2_000  # of one skill
SKILL_BYTES = 6 * MIB  # of all that an agent has. As base64, they count towards its definition
SKILL_DESCRIPTION_CHARS = 1_024
RESTORED_SKILL_CHARS = 200_000  # after a summary
MEMORY_FILES = 500
MEMORY_FILE_BYTES = 64 * KIB
MEMORY_PATH_CHARS = 200
MEMORY_CHANGES_KEPT = 1_000
SEARCHABLE_TOOLS = 10_000

# Forks, dry runs and grades.
FORK_BYTES = 32 * MIB  # of the events and results that a fork copies
RECORDED_CALLS = 5_000
LATER_WRITES_TOLD = 100
RUBRIC_CHARS = 20_000
REVISIONS = 3  # for each message
EVIDENCE_CHARS = 300_000  # what a grader is shown of the work
