"""What every part needs: errors, safe writes, seeds, settings, the terminal, and setting up a network."""
