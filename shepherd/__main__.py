from shepherd.cli import main

main()
