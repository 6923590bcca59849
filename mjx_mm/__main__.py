from mjx_mm.cli import main

main()
