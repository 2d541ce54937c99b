"""Running the user's own code on altered data, to see what its output depends on."""
