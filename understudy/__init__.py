"""What several of Understudy's scripts share. Nothing here imports a script."""
