"""The routes, the job table and scheduling."""
