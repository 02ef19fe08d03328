"""The page, and what only it asks of the server."""
