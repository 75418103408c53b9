"""Running a job's segments on several devices or a cluster."""
