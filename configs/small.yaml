# The default model, sized for two CPU cores. Its values are the defaults in docs/configuration.md.
