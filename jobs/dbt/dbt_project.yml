name: churn_reporting
profile: churn_reporting

flags:
  send_anonymous_usage_stats: false
