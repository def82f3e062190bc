# Values for the prometheus-adapter chart. Leave idlefirst's customMetrics.enabled off: the HPAs beside this file work with either.
# Scrape the agents with honorLabels, or `namespace` and `pod` name the agent.
rules:
  custom:
    - seriesQuery: '{__name__=~"idlefirst_(busy|in_flight|cpu_demand_cores)",namespace!="",pod!=""}'
      resources:
        overrides:
          namespace: {resource: namespace}
          pod: {resource: pod}
      # max, because an agent that is scraped twice must not double a pod's value.
      metricsQuery: max by (<<.GroupBy>>) (<<.Series>>{<<.LabelMatchers>>})
