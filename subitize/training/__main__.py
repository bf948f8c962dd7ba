"""For an installed project with no checkout: accelerate launch -m subitize.training"""

from subitize.training.command import main

if __name__ == "__main__":
    main()
