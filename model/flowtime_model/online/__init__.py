"""Learning from a live pool, and the gate that new weights must pass. Nothing here does I/O."""
