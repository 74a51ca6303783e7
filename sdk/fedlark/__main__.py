from fedlark.cli import main

main()
