"""Limits on running a kernel. The command line needs them before it imports anything heavy."""

DEFAULT_TIMEOUT = 600  # seconds for one problem, with all its repeats
LONGEST_TIMEOUT = 86_400
RESUMABLE_SECONDS = 12 * 3600  # well short of a day, so that no night passes on the last one's outputs
MOST_REPEATS = 10_000
DECOYS = 2  # before each repeat, so that neither half of a double-buffered workspace holds its answer
MOST_KEPT_BYTES = 4 << 30  # of one problem's distinct results, and as much again of its decoys'
TIMED_BYTES = 512 << 20  # for the outputs of a problem's timed launches, which each have their own
MOST_TIMED, FEWEST_TIMED = 15, 3
MOST_CONFIGURATIONS = 10_000  # of a sweep
MOST_HANGS = 3  # in a row, after which a sweep gives a configuration up
LARGEST_PROBE = 8192  # rows and columns
