# The ActiveJob app, on Delayed Job. `ruby delayed.rb KIND...` queues jobs, and with no KIND it makes the table.
require "active_job"
require "delayed_job_active_record"
require_relative "ledger"

# Solid Queue does this itself.
$stdout.sync = true
ActiveRecord::Base.establish_connection(ENV.fetch("DATABASE_URL"))
ActiveJob::Base.queue_adapter = :delayed_job

class Job < ActiveJob::Base
  def perform(kind) = Ledger.job(kind)
end

if $PROGRAM_NAME == __FILE__
  ActiveRecord::Base.connection.create_table(:delayed_jobs, if_not_exists: true) do |table|
    table.integer :priority, :attempts, default: 0
    table.text :handler, :last_error, :locked_by, :queue
    table.datetime :run_at, :locked_at, :failed_at
  end
  ARGV.each { |kind| Job.perform_later(kind) }
end
