"""The one conductor: plans a run, resumes it, and schedules its trials."""
