"""What `fit` imposes at points or builds into its prior: equations, symmetries and constraints."""
