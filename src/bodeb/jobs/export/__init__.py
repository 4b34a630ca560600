"""The posterior mean, or one draw, as files that need nothing of bodeb's."""
