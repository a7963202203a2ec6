"""From a request to pictures: planning, caches and the job itself."""
