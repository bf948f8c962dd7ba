"""Run as: accelerate launch train_accelerate.py --recipe NAME --data DATA... --output DIR"""

from subitize.training.command import main

if __name__ == "__main__":
    main()
