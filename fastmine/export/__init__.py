"""Models as rules, drawings, SQL and ONNX, and the reasons for one prediction."""
