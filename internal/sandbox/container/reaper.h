// With this variable set to the id of a child, the executable only waits for that child.
#define REAPER_VARIABLE "_POSTERN_REAP"
