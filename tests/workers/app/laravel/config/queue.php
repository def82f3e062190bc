<?php
return ['default' => 'redis', 'connections' => ['redis' => ['driver' => 'redis', 'queue' => 'jobs', 'retry_after' => 900]]];
