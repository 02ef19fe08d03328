"""What the formats share that come back as a copy of their own file, with a repair put in."""
