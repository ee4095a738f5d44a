"""One call for assignments: which task is next, and on which machine it should run."""
