from relay2py.cli import main

main()
