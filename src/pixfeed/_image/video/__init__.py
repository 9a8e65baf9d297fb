"""Video files, animations and stills, each as numbered frames."""
