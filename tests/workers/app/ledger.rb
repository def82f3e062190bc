# Records jobs in the test's ledger.
require "securerandom"
require "socket"

module Ledger
  def self.record(kind, text)
    TCPSocket.open(*ENV.fetch("LEDGER").split(":")) do |socket|
      socket.write("POST /#{kind}/#{Socket.gethostname}/#{text} HTTP/1.0\r\n\r\n")
      socket.read
    end
  end

  # With no length, it waits on a socket until the test ends it.
  def self.job(seconds)
    name = SecureRandom.hex
    record("start", name)
    seconds.zero? ? record("attend", name) : sleep(seconds)
    record("finish", name)
  end
end
