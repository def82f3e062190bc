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

  # `wait` waits on a socket until the test ends it. `sleep-N` and `spin-N` take N seconds.
  def self.job(kind)
    name = SecureRandom.hex
    record("start", name)
    verb, seconds = kind.split("-")
    last = Time.now + seconds.to_f
    case verb
    when "wait" then record("attend", name)
    when "sleep" then sleep(seconds.to_f)
    else nil while Time.now < last
    end
    record("finish", name)
  end
end
