"""Lists of rules, and PRISM, which learns one."""
