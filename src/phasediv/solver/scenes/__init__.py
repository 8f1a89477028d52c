"""How the unknown object is handled. A scene gives the cost, its gradient and its curvature."""
