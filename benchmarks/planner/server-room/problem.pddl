; Model-written.
(define (problem maintenance-window) (:domain server-room)
(:objects srv1 srv2 srv3 srv4 srv5 srv6 - server
          rack-a rack-b rack-c - rack
          mail wiki billing dns chat - service)
(:init (mounted srv1 rack-a) (mounted srv2 rack-a)
       (mounted srv3 rack-b) (mounted srv4 rack-b)
       (mounted srv6 rack-c) (on-bench srv5)
       (locked rack-a) (locked rack-c)
       (powered srv1) (powered srv2) (powered srv3)
       (patched srv2) (faulty srv6)
       (runs-on mail srv1) (runs-on dns srv1) (runs-on billing srv2) (runs-on wiki srv3)
       (online mail) (online dns) (online billing) (online wiki))
(:goal (and))
)
