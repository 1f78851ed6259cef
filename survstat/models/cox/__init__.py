"""The Cox proportional hazards model."""
