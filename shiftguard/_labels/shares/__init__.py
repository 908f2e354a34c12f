"""The shares of the classes under label shift, from scores alone."""
