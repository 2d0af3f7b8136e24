"""Drawing shots, estimating from them, and differentiating the estimates."""
