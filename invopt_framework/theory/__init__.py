"""The paper's constants and regret bound."""
