"""The public leaderboard routes, and their cache."""
