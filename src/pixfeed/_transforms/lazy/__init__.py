"""Sources describe a read, transforms edit the description, and one executor carries it out."""
