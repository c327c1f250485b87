from accelscope.cli.main import main

raise SystemExit(main())
