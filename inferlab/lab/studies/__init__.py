"""Studies: many deployments and measurements as one detached job."""
