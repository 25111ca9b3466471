"""E steps, objectives, stopping, the EM loop, online EM and prediction."""
