"""`python -m bodeb`, which is also what `torchrun -m bodeb` and `accelerate launch -m bodeb` start."""

from bodeb.cli.main import main

main()
