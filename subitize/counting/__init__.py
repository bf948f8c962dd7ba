"""The one inference path. These files import only each other, so a Hub package can hold copies."""
