"""The M step, the EM loop and the search, as routines on a workspace that is laid out once."""
