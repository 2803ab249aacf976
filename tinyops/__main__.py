from tinyops.cli import main

main()
