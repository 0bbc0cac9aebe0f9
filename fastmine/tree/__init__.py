"""Decision trees: `ranked` prepares a table, `growth` grows a `model.Tree` from it, and the estimators wrap both."""
