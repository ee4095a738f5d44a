"""The planner's copy of a pool, kept in tables that compiled code can read."""
