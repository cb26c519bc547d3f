;; Model-written.
(define (problem ward-robot-1)
  (:domain ward-robot)
  (:objects room1 room2 room3 pharmacy store - room
            penicillin paracetamol - medicine
            blanket water-jug - supply
            mr-jones mrs-patel ms-okafor - patient)
  (:init
    (robot-at corridor) (tray-free) (connected corridor room1) (connected corridor room2)
    (connected corridor room3) (connected corridor pharmacy) (connected corridor store)
    (connected room1 corridor) (connected room2 corridor) (connected room3 corridor)
    (connected pharmacy corridor) (connected store corridor) (at penicillin pharmacy)
    (at paracetamol pharmacy) (at blanket store) (at water-jug room3)
    (patient-in mr-jones room1) (patient-in mrs-patel room2) (patient-in ms-okafor room2)
    (allergic mr-jones penicillin) (lights-on room2) (lights-on room3) (locked pharmacy)
    (badge-opens pharmacy) (badge-opens store))
  (:goal (and)))
