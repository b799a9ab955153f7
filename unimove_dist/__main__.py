from unimove_dist.cli.main import main

main()
