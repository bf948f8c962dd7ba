"""The Gradio Space's entry: python app.py"""

from subitize.demo import launch

if __name__ == "__main__":
    launch()
